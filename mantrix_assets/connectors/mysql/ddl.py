"""The statements that `mantrix ddl` prints."""

import re
from collections.abc import Sequence

from mantrix_assets.connectors.assignment import family
from mantrix_assets.connectors.destination import Field
from mantrix_assets.connectors.mysql import syntax
from mantrix_assets.connectors.mysql.catalog import Relation
from mantrix_assets.errors import MantrixError

_TYPES = {
    "boolean": "boolean",
    "uuid": "char(36)",
    "date": "date",
    # TIMESTAMP ends in 2038, so an instant is kept as its time in UTC.
    "timestamp": "datetime(6)",
    "time": "time(6)",
    "blob": "longblob",
    **dict.fromkeys(("json", "list", "nested"), "json"),
}
_INDEXED_CHARACTERS = 768
_TEXT = r"(var)?char\(|\w*text$|enum\(|set\("


def create(database: str, table: str, fields: Sequence[Field], key: Sequence[str], is_mariadb: bool) -> str:
    _check_names([database, table, *(field.name for field in fields)])
    # Under this collation, keys that differ in the model differ in the table.
    exact = "utf8mb4_nopad_bin" if is_mariadb else "utf8mb4_0900_bin"
    lines = []
    for field in fields:
        type = _type(field, is_mariadb)
        if field.name in key:
            length = _INDEXED_CHARACTERS // len(key)
            type = re.sub(r"^(\w*text|json)$", f"varchar({length})", type)
            type = re.sub(r"^\w*blob$", f"varbinary({length})", type)
            type += f" COLLATE {exact} NOT NULL" if re.match(_TEXT, type) else " NOT NULL"
        lines.append(f"{syntax.name(field.name)} {type}")
    if key:
        lines.append(f"PRIMARY KEY ({syntax.names(key)})")
    body = ",\n    ".join(lines)
    return f"CREATE TABLE {syntax.name(database, table)} (\n    {body}\n) ENGINE=InnoDB CHARACTER SET utf8mb4"


def extend(relation: Relation, fields: Sequence[Field], is_mariadb: bool) -> list[str]:
    present = {column.name.lower() for column in relation.columns}
    missing = [field for field in fields if field.name.lower() not in present]
    _check_names([field.name for field in missing])
    additions = []
    for field in missing:
        type = _type(field, is_mariadb)
        charset = " CHARACTER SET utf8mb4" if re.match(_TEXT, type) else ""
        additions.append(f"ADD COLUMN {syntax.name(field.name)} {type}{charset}")
    return [f"ALTER TABLE {relation.sql} {', '.join(additions)}"] if additions else []


def _check_names(names: Sequence[str]) -> None:
    for name in names:
        if not re.fullmatch(r"[\x01-\uffff]{1,64}(?<! )", name):
            raise MantrixError(
                f"{name!r} cannot be a name in MySQL, which allows 64 characters, no trailing space and none "
                "such as an emoji. Rename it."
            )


def _type(field: Field, is_mariadb: bool) -> str:
    origin, kind = field.origin, family(field.type)
    if origin and origin.system == "mysql":
        if re.match(r"(enum|set)\(.*\?", origin.native):
            # The catalog shows ? for some characters, so the labels are in doubt.
            return "text"
        if is_mariadb or not re.match(r"uuid|inet", origin.native):
            return origin.native
    if kind == "decimal":
        # A source's decimal that is stored as text has the digits of its own type, which may set no limit.
        declared = origin.native if origin and origin.stored_type == "VARCHAR" else field.type
        if not (digits := re.search(r"\((\d+),\s*(\d+)\)", declared)):
            return "decimal(65,30)"
        precision, scale = map(int, digits.groups())
        return f"decimal({precision},{scale})" if scale <= 30 and scale <= precision <= 65 else "longtext"
    if kind == "integer":
        sized = {"HUGEINT": "decimal(39,0)", "UHUGEINT": "decimal(39,0)", "BIGNUM": "decimal(65,0)"}
        unsigned = " unsigned" * field.type.startswith("U")
        return sized.get(field.type, field.type.removeprefix("U").lower() + unsigned)
    return field.type.lower() if kind == "float" else _TYPES.get(kind, "longtext")
