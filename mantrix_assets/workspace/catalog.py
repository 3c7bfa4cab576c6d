"""A source's live catalog."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from mantrix_assets.connectors.source import Layout, Stream
from mantrix_assets.errors import MantrixError, ProjectError, TransientError, suggest
from mantrix_assets.project.connections import connection_type
from mantrix_assets.project.project import Project
from mantrix_assets.sync.workbench import Workbench, open_workbench
from mantrix_assets.workspace.outcome import Outcome

_SAMPLED_ROWS = 1000
"""For a source whose columns come from its rows."""


@dataclass(frozen=True)
class Catalog:
    layouts: dict[str, Layout]
    unreadable: dict[str, str]
    """Why each of the other streams cannot be read."""


def discover(project: Project, connection: str, patterns: Sequence[str] = (), base: str | None = None) -> Outcome:
    """With patterns, also the fields of each stream that matches."""
    with open_workbench(project) as bench:
        catalog = read_catalog(bench, connection, base, patterns or ["*"])
    outcome = Outcome().table(
        "streams",
        ("stream", "title", "fields", "key", "cursors"),
        [
            (name, layout.title, len(layout.columns), ", ".join(layout.key), ", ".join(layout.cursors))
            for name, layout in catalog.layouts.items()
        ],
    )
    for name, layout in catalog.layouts.items() if patterns else ():
        fields = [
            (each.name, each.native, each.type, each.name in layout.key, each.name in layout.cursors)
            for each in layout.columns
        ]
        outcome.table("fields", ("field", "source type", "sql type", "key", "cursor"), fields, name)
    for name, reason in catalog.unreadable.items():
        (outcome.warn if catalog.layouts else outcome.fail)(f"{name} cannot be read: {reason}")
    return outcome


def read_catalog(
    bench: Workbench, connection: str, base: str | None, patterns: Sequence[str], skip: Sequence[str] = ()
) -> Catalog:
    """A pattern is a stream's name or title, where `*` stands for any text."""
    options = connection_type(bench.project.connection(connection, base).settings.type).stream_options()
    source = bench.connector(connection, base)
    names = list(bench.retrying(connection, source.discover))
    if not names:
        raise MantrixError(f"Connection {connection} shows no streams. `mantrix connection test` shows its access.")
    # Titles come with layouts, so a pattern that matches no name means looking at them all.
    by_name = all(_matching(names, [pattern]) for pattern in patterns)
    layouts, unreadable = dict[str, Layout](), dict[str, str]()
    waiting = _matching(names, patterns) if by_name else list(names)
    while waiting:
        # A refusal may spoil a database's snapshot, so the remaining streams get a new one.
        name = None
        try:
            with source.snapshot(bench.scratch) as snapshot:
                while waiting:
                    name = waiting.pop(0)
                    layouts[name] = snapshot.reader(Stream(name, options=options, limit=_SAMPLED_ROWS)).layout
        except MantrixError as error:
            if name is None or isinstance(error, TransientError):
                raise
            unreadable[name] = str(error)
    titles = {name: layout.title for name, layout in layouts.items() if layout.title}

    def chosen(patterns: Sequence[str]) -> set[str]:
        titled = (name for name, title in titles.items() if _matching([title], patterns))
        return {*_matching(names, patterns), *titled}

    for pattern in patterns:
        if not chosen([pattern]):
            hint = suggest(pattern, [*names, *titles.values()])
            raise ProjectError(f"No stream of {connection} matches {pattern!r}. {hint}")
    wanted = chosen(patterns) - chosen(skip)
    return Catalog(
        {name: layout for name, layout in layouts.items() if name in wanted},
        {name: reason for name, reason in unreadable.items() if name in wanted},
    )


def _matching(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    return [name for name in names if any(name == each or fnmatchcase(name, each) for each in patterns)]
