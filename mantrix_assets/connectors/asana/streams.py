"""Asana's streams and their columns. Asana sends only the fields that a request names."""

from collections.abc import Iterable
from dataclasses import dataclass

from mantrix_assets.connectors.http.columns import (
    BOOLEAN,
    DATE,
    DECIMAL,
    INTEGER,
    JSON,
    TEXT,
    TIMESTAMP,
    Attribute,
    at,
    fields,
)


@dataclass(frozen=True)
class Listing:
    path: str
    """With `{}` for the gid of each workspace, or of each project."""
    scope: str
    attributes: tuple[Attribute, ...]
    per_project: bool = False
    organizations_only: bool = False


def _references(names: str) -> tuple[Attribute, ...]:
    return tuple(Attribute(f"{name}_gid", TEXT, at(name, "gid")) for name in names.split())


@dataclass(frozen=True)
class Nested(Attribute):
    """A list whose entries would hold only their gid unless more is named."""

    members: str = ""


def opt_fields(attributes: Iterable[Attribute], *needed: str) -> str:
    names = set(needed)
    for attribute in attributes:
        if isinstance(attribute, Nested):
            names.update(f"{attribute.name}.{member}" for member in attribute.members.split())
        else:
            names.add(attribute.name.removesuffix("_gid"))
    return ",".join(sorted(names))


_VALUES = "name type display_value text_value number_value enum_value.name multi_enum_values.name date_value"

WORKSPACES = (*fields(TEXT, "gid name"), *fields(BOOLEAN, "is_organization"), *fields(JSON, "email_domains"))
USERS = Listing(
    "/users?workspace={}", "users:read", (*fields(TEXT, "gid name email"), *fields(JSON, "photo workspaces"))
)
PROJECTS = Listing(
    "/projects?workspace={}",
    "projects:read",
    (
        *fields(TEXT, "gid name notes color default_view privacy_setting permalink_url"),
        *_references("workspace team owner completed_by current_status_update"),
        *fields(BOOLEAN, "archived completed"),
        *fields(TIMESTAMP, "created_at modified_at completed_at"),
        *fields(DATE, "start_on due_on"),
        *fields(JSON, "members followers"),
        Nested("custom_fields", JSON, members=_VALUES),
    ),
)
LISTINGS = {
    "users": USERS,
    "teams": Listing(
        "/workspaces/{}/teams",
        "teams:read",
        (*fields(TEXT, "gid name description visibility permalink_url"), *_references("organization")),
        organizations_only=True,
    ),
    "projects": PROJECTS,
    "sections": Listing(
        "/projects/{}/sections",
        "full permissions, since no narrower scope covers sections",
        (*fields(TEXT, "gid name"), *_references("project"), *fields(TIMESTAMP, "created_at")),
        per_project=True,
    ),
    "tags": Listing(
        "/tags?workspace={}",
        "tags:read",
        (
            *fields(TEXT, "gid name color notes permalink_url"),
            *_references("workspace"),
            *fields(TIMESTAMP, "created_at"),
            *fields(JSON, "followers"),
        ),
    ),
    "custom_fields": Listing(
        "/workspaces/{}/custom_fields",
        "custom_fields:read",
        (
            *fields(TEXT, "gid name description type resource_subtype format currency_code custom_label id_prefix"),
            *_references("created_by"),
            *fields(INTEGER, "precision"),
            *fields(BOOLEAN, "is_formula_field is_global_to_workspace"),
            Nested("enum_options", JSON, members="name color enabled"),
        ),
    ),
}
TASKS = (
    *fields(TEXT, "gid name notes resource_subtype approval_status permalink_url"),
    *_references("workspace parent assignee created_by completed_by"),
    *fields(BOOLEAN, "completed"),
    *fields(TIMESTAMP, "created_at modified_at completed_at start_at due_at"),
    *fields(DATE, "start_on due_on"),
    *fields(INTEGER, "num_subtasks num_likes"),
    *fields(DECIMAL, "actual_time_minutes"),
    *fields(JSON, "projects tags followers dependencies dependents"),
    Nested("memberships", JSON, members="project section"),
    Nested("custom_fields", JSON, members=f"{_VALUES} people_value reference_value"),
)
STORIES = (
    *fields(TEXT, "gid"),
    Attribute("task_gid", TEXT),
    *fields(TEXT, "type resource_subtype text source old_name new_name"),
    *_references("created_by assignee project tag custom_field old_section new_section"),
    *fields(TIMESTAMP, "created_at"),
    *fields(BOOLEAN, "is_edited is_pinned"),
    *fields(INTEGER, "num_likes"),
    *fields(JSON, "old_dates new_dates"),
)
