"""What staging remembers: a manifest for each stream and a checkpoint for each model."""

from dataclasses import asdict, dataclass, field
from typing import Any

from mantrix_assets.connectors.source import Column
from mantrix_assets.staging.store import DamagedError, Slot


@dataclass(frozen=True)
class Part:
    name: str
    rows: int
    bytes: int
    """Its size in memory."""
    checksum: str


@dataclass(frozen=True)
class Manifest:
    """A mirror is its base, overlaid by its change parts in the order of their sequence numbers."""

    columns: tuple[Column, ...]
    key: tuple[str, ...]
    epoch: str
    """Random, and new whenever the base is replaced by rows that no change part describes."""
    unread: tuple[str, ...] = ()
    """The excluded columns, as the source spells them."""
    base: tuple[Part, ...] = ()
    changes: tuple[Part, ...] = ()
    sequence: int = 0
    base_sequence: int = 0
    """Changes up to this one have been merged into the base."""
    base_is_current: bool = False
    """The base holds every change already. The change parts only tell the models which rows to deliver."""
    removal_sequence: int = 0
    """The last change that removed rows."""
    rows: int = 0
    checksum: tuple[int, int] = (0, 0)
    """The count and sum of the rows' versions, which the audit compares with the source's."""
    settings: str = ""
    """A digest of what was asked of the source."""
    location: str = ""
    shape: str = ""
    position: str | None = None
    keeps_deleted: bool = False
    history: str = ""
    """Under `keep_deleted`: random, and the same for as long as no kept row can have been lost."""
    read_at: float = 0
    read_in_full_at: float = 0
    audited_at: float = 0

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.base + self.changes

    def save(self, slot: Slot) -> None:
        slot.save(asdict(self), {part.name for part in self.parts})

    @classmethod
    def load(cls, slot: Slot) -> "Manifest | None":
        if (state := slot.load()) is None:
            return None
        state.update(
            columns=tuple(Column(**column) for column in state["columns"]),
            base=_parts(state["base"]),
            changes=_parts(state["changes"]),
            **{name: tuple(state[name]) for name in ("key", "unread", "checksum")},
        )
        return cls(**state)


@dataclass(frozen=True)
class Checkpoint:
    settings: str = ""
    """A digest of the revision and all that decides how it is delivered."""
    in_doubt: bool = False
    """A delivery was begun after this one, and may or may not have been committed."""
    mirrors: dict[str, list[Any]] = field(default_factory=dict)
    """The epoch and sequence number of each mirror that was delivered."""
    histories: tuple[str, ...] = ()
    """The `history` of each mirror that keeps deleted rows."""
    columns: tuple[str, ...] = ()
    """For a table without a key: the columns that its rows were recognised by."""
    fingerprint: str | None = None
    output: tuple[Part, ...] = ()
    """The last output, kept for a model that cannot be evaluated row by row."""
    output_rows: int = 0
    table_rows: int = 0
    claimed: str = ""
    """The table, if it was seen to hold no one else's rows."""
    revision: int = 0
    delivered_at: float = 0
    compared_at: float = 0
    """When the whole table was last compared."""

    def forgotten(self) -> "Checkpoint":
        """Vouches for no delivery, but keeps what guards the table against loss and repetition."""
        return Checkpoint(
            histories=self.histories, columns=self.columns, output_rows=self.output_rows, claimed=self.claimed
        )

    def save(self, slot: Slot) -> None:
        slot.save(asdict(self), {part.name for part in self.output})

    @classmethod
    def load(cls, slot: Slot) -> "Checkpoint":
        try:
            state = slot.load()
        except DamagedError:
            state = None
        if state is None:
            return cls()
        state.update(output=_parts(state["output"]), **{name: tuple(state[name]) for name in ("histories", "columns")})
        return cls(**state)


def _parts(stored: list[dict[str, Any]]) -> tuple[Part, ...]:
    return tuple(Part(**part) for part in stored)
