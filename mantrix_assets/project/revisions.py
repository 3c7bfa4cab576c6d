"""Published revisions: numbered files that are written once and never edited.

A file holds a header line of JSON, the compiled SQL, and the draft that it came from as comments.
"""

import hashlib
import itertools
import json
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from mantrix_assets.errors import ProjectError
from mantrix_assets.project.yaml_files import read_text

FORMAT = 1
_HEADER = "-- mantrix revision "
_DRAFT = "\n\n-- Compiled from this draft:\n"
_COMMENT = "-- | "
_TRAILING = re.compile(rb"[ \t\f]+(?=\n)")


@dataclass(frozen=True)
class Revision:
    number: int
    sql: str
    draft: str
    dialect: str
    sources: tuple[tuple[str, str], ...]
    """The pipeline (`raw` for its own) and staged name of each stream that the SQL reads."""
    refs: dict[str, int]
    columns: tuple[str, ...] = ()
    """The output when it was published. Anything else that `*` brings in later is a new column."""
    published_at: str = ""
    note: str = ""

    @property
    def checksum(self) -> str:
        return hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()[:24]

    def does_the_same_as(self, other: "Revision") -> bool:
        return (_trimmed(self.sql), self.dialect, self.refs) == (_trimmed(other.sql), other.dialect, other.refs)


def _trimmed(sql: str) -> str:
    """Without the blanks at the ends of lines, which git hooks remove, except those in a string or a quoted name."""
    text = sql.encode()
    if not _TRAILING.search(text):
        return sql
    import duckdb

    # Both dialects have PostgreSQL's tokens. The offsets count bytes.
    tokens = [(0, duckdb.token_type.comment), *duckdb.tokenize(sql), (len(text), duckdb.token_type.comment)]
    pieces = []
    for (start, kind), (end, _) in itertools.pairwise(tokens):
        kept = b"" if kind == duckdb.token_type.comment else text[start:end].rstrip()
        pieces += [kept, _TRAILING.sub(b"", text[start + len(kept) : end])]
    return b"".join(pieces).decode()


class Revisions:
    """The revisions of one model."""

    def __init__(self, folder: Path, label: str) -> None:
        self._folder, self._label = folder, label

    def numbers(self) -> list[int]:
        return sorted(int(path.stem) for path in self._folder.glob("*.sql") if path.stem.isdecimal())

    def live(self) -> Revision | None:
        numbers = self.numbers()
        return self.get(numbers[-1]) if numbers else None

    def label(self, number: int) -> str:
        return f"{self._label}/{number:04}.sql"

    def get(self, number: int) -> Revision:
        label = self.label(number)
        header, _, body = read_text(self._folder / f"{number:04}.sql", label).partition("\n")
        sql, _, comments = body.rpartition(_DRAFT)
        draft = "\n".join(line[len(_COMMENT) :] for line in comments.rstrip("\n").split("\n"))
        try:
            facts = json.loads(header.removeprefix(_HEADER))
            if facts.pop("format") > FORMAT:
                raise ProjectError(f"{label}: was published by a newer Mantrix. Upgrade this one.")
            checksum = facts.pop("checksum")
            facts.update(sources=tuple(map(tuple, facts["sources"])), columns=tuple(facts["columns"]))
            revision = Revision(number=number, sql=sql, draft=draft, **facts)
            if revision.checksum == checksum:
                return revision
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise ProjectError(
            f"{label}: was edited after it was published. Restore it from git, then edit the draft and publish."
        )

    def add(self, revision: Revision) -> Revision:
        revision = replace(revision, sql=_trimmed(revision.sql))
        # A rollback compiles the stored draft again, so blanks that are part of a string must stay in it.
        if all(line == line.rstrip() for line in revision.sql.split("\n")):
            revision = replace(revision, draft="\n".join(line.rstrip() for line in revision.draft.split("\n")))
        facts = {key: value for key, value in asdict(revision).items() if key not in ("number", "sql", "draft")}
        header = json.dumps({"format": FORMAT, "checksum": revision.checksum, **facts})
        comments = "\n".join(_COMMENT + line if line else _COMMENT.rstrip() for line in revision.draft.split("\n"))
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / f"{revision.number:04}.sql"
        # Linking fails where renaming would replace a revision that someone else has just published.
        partial = self._folder / f".{revision.checksum}.partial"
        try:
            partial.write_bytes(f"{_HEADER}{header}\n{revision.sql}{_DRAFT}{comments}\n".encode())
            path.hardlink_to(partial)
        except FileExistsError:
            raise ProjectError(f"{self.label(revision.number)}: was published meanwhile. Try again.") from None
        finally:
            partial.unlink(missing_ok=True)
        return revision
