"""The CREATE and additive ALTER statements that models' tables need."""

import contextlib
import re
from dataclasses import dataclass, field, replace

from mantrix_assets.connectors.destination import Field, SqlDestination
from mantrix_assets.connectors.layouts import find_column
from mantrix_assets.errors import MantrixError, MissingTableError, ProjectError, suggest
from mantrix_assets.project.pipeline import Model
from mantrix_assets.project.project import Project
from mantrix_assets.staging.mirror import Mirror
from mantrix_assets.sync.ownership import check_ownership
from mantrix_assets.sync.query import Mirrors, Query
from mantrix_assets.sync.release import empty_mirrors
from mantrix_assets.sync.workbench import Workbench, open_workbench
from mantrix_assets.workspace.keys import choose_key
from mantrix_assets.workspace.outcome import Outcome
from mantrix_assets.workspace.targets import counted, draft_queries, each_target

_UNSCALED = ("DECIMAL", "DECIMAL[]")
_WIDE_DECIMAL = "DECIMAL(38,18)"


@dataclass
class _Wanted:
    """One table, as all the models that write to it need it."""

    model: Model
    exists: bool
    key: list[str]
    fields: dict[str, Field] = field(default_factory=dict)


def ddl(project: Project, target: str = "", apply: bool = False, check: bool = False) -> Outcome:
    """Works on drafts. `check` fails if any statement is needed."""
    outcome = Outcome()
    targets = each_target(project, target, outcome)
    queries = [query for each in targets for query in draft_queries(project, each, outcome)]
    with open_workbench(project) as bench:
        scripts: dict[str, list[str]] = {}
        wanted = _wanted(bench, [query for query in queries if query.model.declared.table], outcome)
        lagging = []
        for each in wanted:
            if statements := _statements(bench, each, outcome):
                lagging.append(each.model.declared.table)
                script = scripts.setdefault(each.model.declared_destination.connection, [])
                script += [statement for statement in statements if statement not in script]
        for connection, script in scripts.items():
            outcome.listing("sql", "\n".join([f"-- Connection {connection}", *(f"{each};" for each in script)]))
        if not outcome.ok:
            return outcome.fail("Nothing was applied.") if apply else outcome
        if not lagging:
            return outcome.info(f"Checked {counted(len(wanted), 'table')}: nothing is missing.")
        count, command = counted(len(lagging), "table"), f"`mantrix ddl {f'{target} ' if target else ''}--apply`"
        if not apply:
            return (outcome.fail if check else outcome.info)(f"{count} to create or extend. {command} does it.")
        for connection, script in scripts.items():
            destination = bench.connector(connection)
            assert isinstance(destination, SqlDestination)
            destination.apply(script)
    return outcome.info(f"Created or extended {count}.")


def _wanted(bench: Workbench, queries: list[Query], outcome: Outcome) -> list[_Wanted]:
    supported = []
    for query in queries:
        model = query.model
        try:
            if isinstance(bench.destination(model), SqlDestination):
                supported.append(query)
            else:
                name = f"{model.pipeline.name}/{model.destination}"
                outcome.info(f"{name} is not a SQL database, so it is left out. `mantrix validate` checks its tables.")
        except MantrixError as error:
            outcome.fail(str(error))
    mirrors, verdicts = empty_mirrors(bench, {stream for query in supported for stream in query.streams})
    for problem, path in {verdict.error: verdict.path for verdict in reversed(verdicts) if verdict.error}.items():
        outcome.fail(f"{path}: {problem}")
    tables: dict[tuple[str, str | None], _Wanted] = {}
    for query in (query for query in supported if query.streams <= mirrors.keys()):
        model = query.model
        try:
            wanted = _table(bench, query, mirrors)
            first = tables.setdefault((bench.destination_connector(model).location, model.declared.table), wanted)
            first.fields |= {name: each for name, each in wanted.fields.items() if not find_column(name, first.fields)}
        except MantrixError as error:
            outcome.fail(str(error) if isinstance(error, ProjectError) else f"{model.path}: {error}")
    return list(tables.values())


def _table(bench: Workbench, query: Query, mirrors: Mirrors) -> _Wanted:
    model, exists, keyed = query.model, False, False
    with contextlib.suppress(MissingTableError):
        table = bench.destination(model).table(model.declared.table or "")
        check_ownership(bench, model, table)
        # A collection takes any key, and needs an index for the one that is chosen.
        exists, keyed = True, table.keys is not None or not (model.copied or model.declared.upsert_keys)
    with contextlib.closing(query.bind(bench, mirrors)) as bound:
        key = [] if keyed else choose_key(query, bound)
        fields = {each.name: each for each in _widened(bench, query, mirrors, bound.fields)}
    columns = {} if model.declared.fields else {name: name for name in fields}
    for name, column in model.declared.fields.items():
        if (found := find_column(name, fields)) is None:
            raise model.error(f"fields: the model delivers no column {name!r}. {suggest(name, fields)}", "fields")
        columns[found] = column
    for name in set(key) - columns.keys():
        raise model.error(f"fields: the key column {name!r} is missing. Add it.", "fields")
    wanted = _Wanted(model, exists, [columns[name] for name in key])
    wanted.fields = {column: replace(fields[name], name=column) for name, column in columns.items()}
    if model.declared.deletes and (mark := model.declared.deletes.mark):
        wanted.fields.setdefault(mark, Field(mark, "TIMESTAMP WITH TIME ZONE", "NULL"))
    return wanted


def _widened(bench: Workbench, query: Query, mirrors: Mirrors, fields: list[Field]) -> list[Field]:
    """A number without a declared scale gets one from the rows, and here there are none. A column made for that
    would round every value, so any whose type follows such a scale is made wide."""
    scaled = {key: _with_scale(mirrors[key]) for key in query.streams}
    if all(scaled[key] == mirrors[key] for key in scaled):
        return fields
    with contextlib.closing(query.bind(bench, scaled)) as bound:
        return [
            each
            if each.type == other.type
            else replace(each, type=re.sub(r"DECIMAL\(.*?\)", _WIDE_DECIMAL, other.type))
            for each, other in zip(fields, bound.fields, strict=True)
        ]


def _with_scale(mirror: Mirror) -> Mirror:
    columns = tuple(
        replace(each, type=each.type.replace("DECIMAL", "DECIMAL(38,3)")) if each.type in _UNSCALED else each
        for each in mirror.manifest.columns
    )
    return Mirror(mirror.folder, replace(mirror.manifest, columns=columns))


def _statements(bench: Workbench, wanted: _Wanted, outcome: Outcome) -> list[str]:
    model, destination = wanted.model, bench.destination(wanted.model)
    assert isinstance(destination, SqlDestination) and model.declared.table
    try:
        statements = list(destination.ddl(model.declared.table, list(wanted.fields.values()), wanted.key))
    except MantrixError as error:
        outcome.fail(f"{model.path}: {error}")
        return []
    if not wanted.exists and not wanted.key:
        outcome.warn(
            f"{model.declared.table} gets no key, so its rows will only be appended. "
            "If some columns identify a row, name them in the stream's `key` or the model's `upsert_keys`."
        )
    if any(_WIDE_DECIMAL in statement for statement in statements):
        outcome.warn(f"{model.declared.table}: a {_WIDE_DECIMAL} column rounds numbers to 18 decimals.")
    return statements
