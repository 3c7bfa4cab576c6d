"""The result of any action, as plain values."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from mantrix_assets.errors import scrub

Cell = str | int | float | bool | None


@dataclass(frozen=True)
class Table:
    name: str
    """The kind of thing in its rows, such as `streams`."""
    columns: tuple[str, ...]
    rows: list[tuple[Cell, ...]]
    subject: str = ""
    """What it is about, where an outcome may hold several tables of one name."""

    @property
    def title(self) -> str:
        return f"{self.subject}: {self.name}" if self.subject else self.name

    @property
    def records(self) -> list[dict[str, Cell]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


@dataclass(frozen=True)
class Listing:
    """Text to show exactly as it is."""

    language: Literal["sql", "diff", "json"]
    text: str


@dataclass(frozen=True)
class Message:
    level: Literal["info", "warning", "error"]
    text: str


@dataclass
class Outcome:
    tables: list[Table] = field(default_factory=list)
    listings: list[Listing] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    changed_project: bool = False
    """Files were edited, so definitions that were loaded from them are out of date."""

    @property
    def errors(self) -> list[str]:
        return [message.text for message in self.messages if message.level == "error"]

    @property
    def ok(self) -> bool:
        return not self.errors

    def table(self, name: str, columns: Sequence[str], rows: Iterable[Sequence[Cell]], subject: str = "") -> Self:
        self.tables.append(Table(name, tuple(columns), [tuple(row) for row in rows], subject))
        return self

    def listing(self, language: Literal["sql", "diff", "json"], text: str) -> Self:
        self.listings.append(Listing(language, text))
        return self

    def info(self, text: str) -> Self:
        return self._say(Message("info", scrub(text)))

    def warn(self, text: str) -> Self:
        return self._say(Message("warning", scrub(text)))

    def fail(self, text: str) -> Self:
        return self._say(Message("error", scrub(text)))

    def include(self, other: "Outcome") -> Self:
        self.tables += other.tables
        self.listings += other.listings
        self.changed_project |= other.changed_project
        for message in other.messages:
            self._say(message)
        return self

    def as_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "tables": [{"name": each.name, "subject": each.subject, "rows": each.records} for each in self.tables],
            "listings": [asdict(each) for each in self.listings],
            "messages": [asdict(each) for each in self.messages],
        }

    def _say(self, message: Message) -> Self:
        if message not in self.messages:
            self.messages.append(message)
        return self
