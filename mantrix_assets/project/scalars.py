"""The scalar types of project files. Each may be written as `{env: NAME, default: value}`."""

import os
import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


class Declared(BaseModel):
    """A mapping in a project file."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True)


class FromEnv(Declared):
    env: str
    default: str | int | bool | None = None


def from_env(value: Any) -> Any:
    if not (isinstance(value, dict) and isinstance(value.get("env"), str)):
        return value
    if unknown := set(value) - {"env", "default"}:
        raise ValueError(f"unknown key {min(unknown)!r}. Write {{env: NAME}} or {{env: NAME, default: value}}")
    # CI systems pass an undefined variable as an empty one.
    found = os.environ.get(value["env"]) or value.get("default")
    if found is None:
        raise ValueError(f"the environment variable {value['env']} is not set. Set it, or add a default")
    return found


def keyword(value: Any) -> Any:
    """`FULL_TABLE` and `Full Table` mean `full_table`."""
    value = from_env(value)
    return re.sub(r"[\s-]+", "_", value.strip().lower()) if isinstance(value, str) else value


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _duration(value: Any) -> timedelta:
    value = from_env(value)
    if isinstance(value, timedelta):
        return value
    found = re.fullmatch(r"(\d{1,6}) ?(m|min|minutes?|h|hours?|d|days?|w|weeks?)", str(value).strip().lower())
    if not found:
        raise ValueError("expected a duration such as 30m, 6h, 7d or 2w")
    unit = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}[found[2][0]]
    return timedelta(**{unit: int(found[1])})


Text = Annotated[str, Field(min_length=1), BeforeValidator(from_env, json_schema_input_type=str | FromEnv)]
Count = Annotated[int, Field(ge=1), BeforeValidator(from_env, json_schema_input_type=int | FromEnv)]
Flag = Annotated[bool, BeforeValidator(from_env, json_schema_input_type=bool | FromEnv)]
Duration = Annotated[timedelta, BeforeValidator(_duration, json_schema_input_type=str | FromEnv)]
Names = Annotated[tuple[Text, ...], BeforeValidator(listed, json_schema_input_type=list[Text] | Text)]
