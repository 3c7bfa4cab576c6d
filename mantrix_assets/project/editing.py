"""Edits project files, keeping their comments, and puts them back if the result is no good."""

import contextlib
import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import CommentMark, YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString
from ruamel.yaml.tokens import CommentToken

from mantrix_assets.errors import ProjectError
from mantrix_assets.project.yaml_files import read_text

_AFTER_VALUE = 2
"""Where ruamel.yaml keeps all the comments between one value and the next key."""


class YamlEdit:
    def __init__(self, text: str, label: str) -> None:
        self._yaml = YAML()
        self._yaml.preserve_quotes, self._yaml.width = True, 100_000
        self._yaml.indent(mapping=2, sequence=4, offset=2)
        try:
            loaded = self._yaml.load(text)
        except YAMLError:
            raise ProjectError(f"{label}: holds YAML that cannot be edited safely. Make the change by hand.") from None
        self._root = loaded or CommentedMap()
        # A file of nothing but comments loads as nothing.
        self._heading = "" if loaded else "".join(f"{line}\n" for line in text.splitlines() if line.startswith("#"))

    @classmethod
    def of(cls, path: Path, label: str) -> "YamlEdit":
        return cls(read_text(path, label), label)

    def put(self, *place: str, value: Any) -> None:
        """Sets a key, on one line. A new key goes last in its mapping."""
        mapping = self._root
        for depth, name in enumerate(place):
            key = next((known for known in mapping if str(known) == name), name)
            if depth + 1 < len(place) and mapping.get(key):
                mapping = mapping[key]
                continue
            following = _take_following_comments(mapping if key not in mapping else None)
            for inner in place[depth + 1 :]:
                mapping[key] = CommentedMap()
                mapping, key = mapping[key], inner
            mapping[key] = _on_one_line(value)
            if following:
                mapping.ca.items[key] = [None, None, CommentToken(f"\n{following}", CommentMark(0)), None]
            return

    @property
    def text(self) -> str:
        output = io.StringIO()
        self._yaml.dump(self._root, output)
        return self._heading + output.getvalue()


def _on_one_line(value: Any) -> Any:
    if isinstance(value, Mapping):
        value = CommentedMap({key: _on_one_line(inner) for key, inner in value.items()})
        value.fa.set_flow_style()
    elif isinstance(value, list):
        value = [_on_one_line(item) for item in value]
    elif isinstance(value, str) and re.search("[:?]", value):
        # ruamel.yaml leaves some text bare inside braces that the parser of project files refuses there.
        value = DoubleQuotedScalarString(value)
    return value


def _take_following_comments(mapping: Any) -> str:
    """The lines below a mapping's last value. They introduce what comes after the mapping."""
    while isinstance(mapping, CommentedMap) and mapping and not mapping.fa.flow_style():
        last = list(mapping)[-1]
        slots = mapping.ca.items.get(last)
        if slots and (token := slots[_AFTER_VALUE]) and not _is_block(mapping[last]):
            beside, _, below = token.value.partition("\n")
            token.value = f"{beside}\n"
            slots[_AFTER_VALUE] = token if beside else None
            return str(below)
        mapping = mapping[last]
    return ""


def _is_block(value: Any) -> bool:
    return isinstance(value, CommentedMap) and bool(value) and not value.fa.flow_style()


@contextlib.contextmanager
def written(files: Mapping[Path, str]) -> Iterator[None]:
    """Writes the files, and takes that back if the body raises."""
    before = {path: path.read_bytes() if path.exists() else None for path in files}
    try:
        for path, text in files.items():
            write(path, text.encode())
        yield
    except BaseException:
        for path, content in before.items():
            path.unlink(missing_ok=True) if content is None else write(path, content)
        raise


def write(path: Path, content: bytes) -> None:
    """Replaces the file in one step, so that a full disk cannot leave half of it."""
    path = path.resolve()
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content)
        if path.exists():
            partial.chmod(path.stat().st_mode)
        partial.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise ProjectError(f"{path}: cannot be written ({error.strerror}).") from None
