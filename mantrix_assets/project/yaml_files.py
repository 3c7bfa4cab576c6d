"""Reads a YAML project file, so that every mistake can name its line."""

import typing
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from mantrix_assets.errors import ProjectError, suggest

MAX_BYTES = 2 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 200_000
_FIXES = {
    "\t": "Indent with spaces, not tabs",
    "\xa0": "Replace the non-breaking space on or above this line with a plain one",
    "```": "Remove the ``` lines",
}

Place = tuple[str | int, ...]
Parsed = TypeVar("Parsed", bound=BaseModel)


def read_bytes(path: Path, label: str) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ProjectError(f"{label}: cannot be read ({error.strerror}).") from None
    if len(content) > MAX_BYTES:
        raise ProjectError(f"{label}: is larger than the limit of {MAX_BYTES // 2**20} MB. Split it up.")
    return content


def read_text(path: Path, label: str) -> str:
    content = read_bytes(path, label)
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ProjectError(f"{label}:{line}: is not UTF-8 text. Save it as UTF-8.") from None
    if "\0" in text:
        raise ProjectError(f"{label}: holds zero bytes, as UTF-16 does. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


class YamlFile:
    """Scalars stay text until a field asks for a type, so a column called `no` or `2024` is a name."""

    def __init__(self, path: Path, label: str) -> None:
        self.label = label
        self._lines: dict[Place, int] = {(): 1}
        self._values = 0
        text = read_text(path, label)
        try:
            self._check_depth(text)
            root = yaml.compose(text, yaml.CSafeLoader)
        except yaml.MarkedYAMLError as error:
            # The error's own text quotes the line, which may hold a secret.
            mark = error.problem_mark or error.context_mark
            line = mark.line + 1 if mark else 1
            # The parser may stumble a line after the cause.
            nearby = "\n".join(text.split("\n")[max(line - 2, 0) : line])
            fixes = (fix for cause, fix in _FIXES.items() if cause in nearby)
            fix = next(fixes, "Check the indentation, brackets and quotes")
            raise ProjectError(f"{label}:{line}: is not valid YAML ({error.problem}). {fix}.") from None
        except yaml.YAMLError:
            raise ProjectError(f"{label}: holds a control character. Remove it.") from None
        self.data: Any = self._value(root, ()) if root else None

    def error(self, place: Place, message: str) -> ProjectError:
        known = next(place[:size] for size in range(len(place), -1, -1) if place[:size] in self._lines)
        return ProjectError(f"{self.label}:{self._lines[known]}: {message}")

    def parse(self, model: type[Parsed], data: Any, place: Place = ()) -> Parsed:
        try:
            return model.model_validate({} if data is None else data)
        except ValidationError as error:
            # A mistyped key is also a missing one; the first says it better.
            problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        if problems[0]["type"] == "extra_forbidden":
            problems = [problem for problem in problems if problem["type"] != "missing"]
        lines = [str(self.error(place + each["loc"], _describe(model, each))) for each in problems[:10]]
        raise ProjectError("\n".join(lines))

    def _check_depth(self, text: str) -> None:
        depth = 0
        for event in yaml.parse(text, yaml.CSafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise self.error((), f"is nested deeper than the limit of {MAX_DEPTH} levels.")

    def _value(self, node: yaml.Node, place: Place) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or len(place) > MAX_DEPTH:
            raise self.error(place[:1], f"its aliases expand past {MAX_VALUES} values or {MAX_DEPTH} levels.")
        self._lines.setdefault(place, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place)
        return None if node.tag.endswith(":null") else node.value

    def _mapping(self, node: yaml.Node, place: Place) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise ProjectError(f"{self.label}:{line}: a key must be a name. Quote text that starts with {{.")
            if key.tag.endswith(":merge"):
                shared = self._value(value, (*place, "<<"))
                for part in shared if isinstance(shared, list) else [shared]:
                    if not isinstance(part, dict):
                        raise ProjectError(f"{self.label}:{line}: << takes the alias of a mapping.")
                    merged = part | merged
            elif key.value in own:
                first = self._lines[*place, key.value]
                raise ProjectError(
                    f"{self.label}:{line}: duplicate key {key.value!r}, first on line {first}. Keep one of them."
                )
            else:
                self._lines[*place, key.value] = line
                own[key.value] = self._value(value, (*place, key.value))
        return merged | own


def _describe(model: type[BaseModel], problem: ErrorDetails) -> str:
    place = problem["loc"]
    key = next((part for part in reversed(place) if isinstance(part, str)), "the file")
    match problem["type"]:
        case "extra_forbidden":
            return f"unknown key {key!r}. {suggest(key, _keys_at(model, place[:-1]))}"
        case "missing":
            return f"{key!r} is missing. Add it."
        case "string_type" if problem["input"] is None:
            return f"{key}: has no value. Give it one, or remove the key."
        case "model_type" | "dict_type":
            return f"{key}: expected a mapping of keys to values."
    return f"{key}: {problem['msg'].removeprefix('Value error, ').rstrip('.')}."


def _keys_at(annotation: Any, place: Place) -> list[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = {field.alias or name: field for name, field in annotation.model_fields.items()}
        if not place:
            return list(fields)
        return _keys_at(fields[place[0]].annotation, place[1:]) if place[0] in fields else []
    rest = place[1:] if typing.get_origin(annotation) in (dict, tuple) else place
    return [key for inner in typing.get_args(annotation) for key in _keys_at(inner, rest)]
