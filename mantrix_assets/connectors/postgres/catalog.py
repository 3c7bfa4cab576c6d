"""What PostgreSQL's catalog says about a table."""

import json
from dataclasses import dataclass, replace
from typing import Any

from mantrix_assets import quoting
from mantrix_assets.connectors.postgres.server import Session
from mantrix_assets.errors import MantrixError

RELATIONS = """
    SELECT n.nspname || '.' || c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition
      AND n.nspname <> 'information_schema' AND n.nspname !~ '^pg_'
      AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
    ORDER BY 1
"""

# Each way of splitting the name at a dot is tried exactly; then as SQL would read it, in lower case.
_FIND = """
    SELECT c.oid, n.nspname::text, c.relname::text, c.relkind::text, exact
    FROM unnest($1::text[], $2::text[], $3::bool[]) AS given(schema, name, exact)
    JOIN pg_class c ON c.relname = given.name::name AND c.relname::text = given.name
    JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
      AND (n.nspname::text = given.schema OR (given.schema = '' AND pg_table_is_visible(c.oid)))
    ORDER BY exact DESC
"""

_COLUMNS = """
    WITH RECURSIVE resolved(attnum, oid, typmod, in_array, refuses_null, has_default, is_domain) AS (
        SELECT attnum, atttypid, atttypmod, false, attnotnull, atthasdef OR attidentity <> '', false
        FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
      UNION ALL
        SELECT attnum, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
               CASE typtype WHEN 'd' THEN typtypmod ELSE typmod END, in_array OR typtype <> 'd',
               refuses_null OR (typnotnull AND NOT in_array),
               has_default OR (typdefault IS NOT NULL AND NOT in_array), is_domain OR typtype = 'd'
        FROM resolved JOIN pg_type t USING (oid)
        WHERE typtype = 'd' OR (typcategory = 'A' AND typstorage <> 'p' AND NOT in_array)
    )
    SELECT a.attname::text, format_type(a.atttypid, a.atttypmod), format_type(a.atttypid, -1), t.typname::text,
           t.typtype::text, t.typnamespace = 'pg_catalog'::regnamespace, r.typmod, r.in_array, r.is_domain,
           r.refuses_null, r.has_default, a.attgenerated <> '', a.attidentity = 'a',
           CASE WHEN NOT co.collisdeterministic THEN 'nondeterministic'
                WHEN (CASE co.collname WHEN 'default' THEN database_order ELSE co.collname::text END)
                     ~* '^(C|POSIX|C[.]UTF-?8|ucs_basic|pg_c_utf8)$' THEN
                  CASE WHEN (CASE co.collname WHEN 'default' THEN database_case ELSE co.collname::text END)
                            IN ('C', 'POSIX', 'ucs_basic') THEN 'ascii' ELSE 'C' END
                ELSE '' END,
           concat(a.attnum, ':', CASE WHEN a.attgenerated <> '' THEN
                    (SELECT md5(adbin::text) FROM pg_attrdef WHERE adrelid = $1 AND adnum = a.attnum) END,
                  (SELECT md5(string_agg(enumlabel, ',' ORDER BY oid)) FROM pg_enum WHERE enumtypid = t.oid)),
           t.oid, t.typnamespace::regnamespace::text, database_case IN ('C', 'POSIX')
    FROM resolved r JOIN pg_type t USING (oid)
    JOIN pg_attribute a ON a.attrelid = $1 AND a.attnum = r.attnum
    LEFT JOIN pg_collation co ON co.oid = a.attcollation
    CROSS JOIN (
        -- The column that names an ICU or built-in locale differs between versions.
        SELECT coalesce(facts ->> 'datlocale', facts ->> 'daticulocale', facts ->> 'datcollate') AS database_order,
               coalesce(facts ->> 'datlocale', facts ->> 'daticulocale', facts ->> 'datctype') AS database_case
        FROM pg_database d, to_jsonb(d) AS facts WHERE datname = current_database()
    ) AS locale
    WHERE t.typtype <> 'd' AND (t.typcategory <> 'A' OR t.typstorage = 'p' OR r.in_array)
    ORDER BY a.attnum
"""

# The labels and fields of every type inside a composite or a range.
_INNER_SHAPE = """
    WITH RECURSIVE inside(oid) AS (
        SELECT $1::oid
      UNION
        SELECT part FROM inside JOIN pg_type t USING (oid), LATERAL (
            VALUES (typelem), (typbasetype)
            UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
            UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)) AS parts(part)
    )
    SELECT md5(string_agg(concat(
        ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY oid),
        ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = typrelid AND NOT attisdropped ORDER BY 1)
    ), '' ORDER BY oid))
    FROM inside JOIN pg_type t USING (oid)
"""

_FAMILY = """
    WITH RECURSIVE family(oid) AS (
        SELECT $1::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid
    )
"""
_FACTS = f"""
    {_FAMILY}
    SELECT
      (SELECT coalesce(json_agg(json_build_array(indisprimary, indimmediate AND as_collated, columns)
                                ORDER BY NOT indisprimary, indexrelid), '[]')
       FROM pg_index, LATERAL (
         SELECT array_agg(attname ORDER BY position) AS columns,
                bool_and(attcollation = indcollation[position - 1]) AS as_collated
         FROM unnest(indkey) WITH ORDINALITY AS k(attnum, position)
         JOIN pg_attribute a ON attrelid = $1 AND a.attnum = k.attnum WHERE position <= indnkeyatts) AS names
       WHERE indrelid = $1 AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL)::text,
      (SELECT coalesce(json_agg(json_build_array(n.nspname || '.' || c.relname, confdeltype IN ('c', 'n', 'd'))), '[]')
       FROM pg_constraint JOIN pg_class c ON c.oid = ANY(ARRAY[confrelid, pg_partition_root(confrelid)::oid])
       JOIN pg_namespace n ON n.oid = c.relnamespace
       WHERE conrelid = ANY(ARRAY(TABLE family)) AND contype = 'f')::text,
      (SELECT sum(pg_relation_size(oid))::bigint FROM family),
      (SELECT bool_and(relkind IN ('r', 'p', 'm')) FROM family JOIN pg_class USING (oid))
        AND has_table_privilege(oid, 'SELECT'),
      relkind = 'r' AND EXISTS (SELECT FROM family WHERE oid <> $1),
      relrowsecurity OR relhasrules,
      ARRAY(SELECT tgtype & 7 = 7 FROM pg_trigger
            WHERE tgrelid = ANY(ARRAY(TABLE family)) AND NOT tgisinternal AND tgenabled <> 'D')
    FROM pg_class WHERE oid = $1
"""


@dataclass(frozen=True)
class Attribute:
    name: str
    declared: str
    """As the table declares it, such as numeric(12,2), or a domain's name."""
    unconstrained: str
    """The same without a length or scale."""
    base: str
    """The type under any domains and one array, by its internal name, such as int4."""
    kind: str
    is_built_in: bool
    modifier: int
    is_array: bool
    is_domain: bool
    refuses_null: bool
    has_default: bool
    is_generated: bool
    is_always_identity: bool
    collation: str
    shape: str
    """Changes with its values, in the ways that leave each row's xmin alone."""
    base_oid: int
    base_schema: str
    """Quoted."""
    database_folds_ascii: bool
    """Only ASCII letters have a case in the database's locale, which citext follows."""

    @property
    def element(self) -> str:
        """`base`, unless it is a user's type that may share a built-in's name."""
        return "enum" if self.kind == "e" else self.base if self.is_built_in or self.base == "citext" else "other"

    @property
    def scalar(self) -> str:
        return "array" if self.is_array else self.element

    @property
    def digits(self) -> tuple[int, int] | None:
        """The precision and scale of a numeric that declares them."""
        if self.element != "numeric" or self.modifier < 0:
            return None
        return (self.modifier - 4) >> 16, (((self.modifier - 4) & 0x7FF) ^ 1024) - 1024


@dataclass(frozen=True)
class Relation:
    oid: int
    schema: str
    table: str
    kind: str
    attributes: dict[str, Attribute]
    keys: tuple[tuple[str, ...], ...]
    immediate_keys: tuple[tuple[str, ...], ...]
    """The keys that are checked row by row, so that the order of updates matters."""
    primary_key: tuple[str, ...]
    parents: tuple[str, ...]
    follows: frozenset[str]
    """The parents whose deletions cascade to it, or reset its columns."""
    has_triggers: bool
    has_insert_trigger: bool
    bytes: int
    has_xmin: bool
    is_inherited: bool
    """Other tables inherit from it, and its keys do not cover their rows."""
    has_policies: bool
    """Row security or rules, which COPY does not honour."""

    @property
    def is_table(self) -> bool:
        return self.kind in ("r", "p")

    @property
    def may_alter_writes(self) -> bool:
        return self.has_triggers or self.has_policies or not self.is_table

    @property
    def name(self) -> str:
        return f"{self.schema}.{self.table}"

    @property
    def quoted(self) -> str:
        return quoting.name(self.schema, self.table)


def find_relation(session: Session, name: str) -> Relation | None:
    splits = [(name[:dot], name[dot + 1 :]) for dot, letter in enumerate(name) if letter == "."] + [("", name)]
    folded = [(_as_sql_reads(schema), _as_sql_reads(table)) for schema, table in splits]
    schemas, tables = map(list, zip(*splits, *folded, strict=True))
    found = session.rows(_FIND, schemas, tables, [True] * len(splits) + [False] * len(folded))
    if not found:
        return None
    if len({row[0] for row in found if row[4]}) > 1:
        raise MantrixError(f'{name} could be more than one table. Write it as "SCHEMA"."TABLE".')
    oid, schema, table, kind, _ = found[0]
    attributes = {row[0]: _attribute(session, row) for row in session.rows(_COLUMNS, oid)}
    facts: Any = session.row(_FACTS, oid)
    keys, references = json.loads(facts[0]), json.loads(facts[1])
    size, has_xmin, is_inherited, has_policies, triggers = facts[2:]
    return Relation(
        oid,
        schema,
        table,
        kind,
        attributes,
        keys=tuple(dict.fromkeys(tuple(columns) for _, _, columns in keys)),
        immediate_keys=tuple(dict.fromkeys(tuple(columns) for _, is_immediate, columns in keys if is_immediate)),
        primary_key=next((tuple(columns) for is_primary, _, columns in keys if is_primary), ()),
        parents=tuple(sorted({parent for parent, _ in references})),
        follows=frozenset(parent for parent, acts in references if acts),
        has_triggers=bool(triggers),
        has_insert_trigger=any(triggers),
        bytes=size,
        has_xmin=has_xmin,
        is_inherited=is_inherited,
        has_policies=has_policies,
    )


def _attribute(session: Session, row: Any) -> Attribute:
    attribute = Attribute(*row)
    if attribute.kind in ("c", "r", "m") and not attribute.is_built_in:
        return replace(attribute, shape=attribute.shape + session.row(_INNER_SHAPE, attribute.base_oid)[0])
    return attribute


def distrust_empty_statistics(session: Session, relation: Relation) -> bool:
    """A table that was analysed during a load, or after a purge, has many pages and no rows on record. Joined to
    a list of keys, it would have every row compared with every key. Gives whether this is such a table."""
    misleading = "SELECT FROM family JOIN pg_class USING (oid) WHERE relpages > 10 AND reltuples < relpages"
    scanning = f"{_FAMILY} SELECT set_config('enable_nestloop', 'off', true) WHERE EXISTS ({misleading})"
    return bool(session.rows(scanning, relation.oid))


def _as_sql_reads(name: str) -> str:
    quoted = len(name) > 1 and name[0] == name[-1] == '"'
    return name[1:-1].replace('""', '"') if quoted else name.lower()
