"""The sequences that give a table's columns their defaults."""

from collections.abc import Sequence

from mantrix_assets import quoting
from mantrix_assets.connectors.postgres.catalog import Relation
from mantrix_assets.connectors.postgres.server import Session

# A default may use a sequence that the column does not own. One that computes with it is left alone.
_BEHIND = r"""
    SELECT attname::text, sequence::regclass::text,
           has_sequence_privilege(sequence, 'UPDATE') AND has_sequence_privilege(sequence, 'SELECT, USAGE')
    FROM pg_attribute, LATERAL (
        SELECT pg_get_serial_sequence(attrelid::regclass::text, attname::text)::regclass::oid WHERE attidentity <> ''
      UNION ALL
        SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
        WHERE adrelid = attrelid AND adnum = attnum AND refclassid = 'pg_class'::regclass AND refobjid <> adrelid
          AND pg_get_expr(adbin, adrelid) ~ '^\(*nextval\(''([^'']|'''')*''::regclass\)(\)::\w+)?$'
    ) AS found(sequence)
    WHERE attrelid = $1 AND attname::text = ANY($2) AND NOT attisdropped
"""
_NUMBERS = ("int2", "int4", "int8", "numeric")


def behind(session: Session, relation: Relation, columns: Sequence[str]) -> list[tuple[str, str, bool]]:
    """Each column that has a sequence, the sequence, and whether this user may move it."""
    attributes = (relation.attributes[name] for name in columns)
    candidates = [each.name for each in attributes if each.has_default and each.scalar in _NUMBERS]
    return session.rows(_BEHIND, relation.oid, candidates) if candidates else []


def advance(session: Session, relation: Relation, columns: Sequence[str]) -> None:
    """Or the application's next insert would take an id that was just delivered."""
    for column, sequence, allowed in behind(session, relation, columns):
        if allowed:
            session.rows(
                "SELECT setval($1::text::regclass, top::bigint) "
                f"FROM (SELECT max({quoting.name(column)}) AS top FROM {relation.quoted}) AS t, "
                "pg_sequence WHERE seqrelid = $1::text::regclass AND seqincrement > 0 AND top <= seqmax "
                "AND top >= coalesce(pg_sequence_last_value(seqrelid), seqstart)",
                sequence,
            )
