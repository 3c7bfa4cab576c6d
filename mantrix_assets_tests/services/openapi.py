"""Checks a fake's traffic against a service's published OpenAPI description."""

import json
import re

from openapi_schema_validator import OAS30Validator


class Spec:
    def __init__(self, path):
        self.document = json.loads(path.read_text())
        self.schemas = self.document["components"]["schemas"]
        self._validator = OAS30Validator(self.document)

    def resolved(self, node):
        while "$ref" in node:
            _, _, group, name = node["$ref"].split("/")
            node = self.document["components"][group][name]
        return node

    def properties(self, schema):
        schema = self.resolved(schema)
        inherited = (self.properties(part) for part in schema.get("allOf", ()))
        return {name: value for found in (*inherited, schema.get("properties", {})) for name, value in found.items()}

    def validate(self, value, schema):
        self._validator.evolve(schema=schema).validate(value)

    def check(self, request, body):
        """Validates the names of a request's parameters and its reply. Gives the parameters' schemas, or None
        if the description lacks the path."""
        for template, item in self.document["paths"].items():
            if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), request.path):
                declared = map(self.resolved, item.get("parameters", []) + item["get"].get("parameters", []))
                parameters = {parameter["name"]: parameter["schema"] for parameter in declared}
                assert {name.split("[")[0] for name in request.query} <= parameters.keys(), request.target
                replies = item["get"]["responses"]
                reply = self.resolved(replies.get(str(request.status)) or replies["default"])
                self.validate(body, reply["content"]["application/json"]["schema"])
                return parameters
        return None

    def sample(self, schema, everything=False):
        """A valid value: the smallest, or one with a value for each of its own properties."""
        schema = self.resolved(schema)
        if "anyOf" in schema or "enum" in schema:
            return schema["enum"][0] if "enum" in schema else self.sample(schema["anyOf"][0])
        if schema.get("type") == "object":
            properties = schema.get("properties", {})
            names = properties if everything else schema.get("required", ())
            return {name: self.sample(properties[name]) for name in names}
        if schema["type"] == "string":
            return "12.345" if schema.get("format") == "decimal" else schema.get("pattern", "text").lstrip("^")
        return {"integer": 1_700_000_000, "number": 1.5, "boolean": True, "array": []}[schema["type"]]
