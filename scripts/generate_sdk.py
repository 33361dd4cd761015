#!/usr/bin/env python3
"""Write the Python SDK's types and validation data from schemas/protocol.json.

usage: scripts/generate_sdk.py [--check]
"""

import argparse
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = ROOT / "sdk/python/src/cinnabar_sdk"
SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
# What programs written for Mercury's SDK call these types.
ALIASES = {
    "EffortLevel": "Effort",
    "ModelUsageRow": "ModelUsage",
    "OutcomeError": "Failure",
    "OutcomeStatus": "Status",
    "PermissionMode": "Mode",
    "ReplyMarkRow": "InReplyTo",
    "StopWord": "Stop",
}
WORD_LISTS = {
    "EFFORT_LEVELS": "Effort",
    "ERROR_CLASSES": "ErrorClass",
    "OUTCOME_STATUSES": "Status",
    "PERMISSION_MODES": "Mode",
    "REFUSAL_KINDS": "RefusalKind",
    "STOP_WORDS": "Stop",
}
HEADER = '''"""The wire types. Written by scripts/generate_sdk.py from schemas/protocol.json; do not edit."""
from typing import Any, Final, Generic, Literal, NotRequired, TypeAlias, TypedDict, TypeVar, overload
T = TypeVar("T")'''


def pascal(words: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in re.split(r"[/_$]", words))


def target(schema: Json) -> str:
    return str(schema["$ref"]).removeprefix("#/$defs/")


def bare(schema: Any) -> Any:
    """Without annotations. A property that is called `description` or `format` holds a schema, not a string."""
    if isinstance(schema, dict):
        return {k: bare(v) for k, v in schema.items() if not (k in ("description", "format") and isinstance(v, str))}
    return [bare(item) for item in schema] if isinstance(schema, list) else schema


def merged(base: Json, more: Json) -> Json:
    return {
        "type": "object",
        "properties": base.get("properties", {}) | more.get("properties", {}),
        "required": base.get("required", []) + more.get("required", []),
    }


def tag(variant: Json) -> str:
    """The constant that tells a variant from its siblings: the last one, when unions are nested."""
    return str([field["const"] for field in variant["properties"].values() if "const" in field][-1])


def words(schema: Json) -> list[str]:
    if "oneOf" in schema:
        return [word for choice in schema["oneOf"] for word in words(choice)]
    return list(schema.get("enum", [schema["const"]] if "const" in schema else []))


class Protocol:
    """The schema with serde's flattened structs written out, so that each variant is one plain object."""

    def __init__(self, document: Json) -> None:
        document = bare(document)
        self.version: int = document["protocol"]
        self.methods: Json = document["methods"]
        self.defs: Json = document["$defs"]
        self.envelope = merged(self.defs["Envelope"], {})
        self.rows = {tag(row): self.variants(row) for row in self.defs.pop("Envelope")["oneOf"]}
        for name, schema in self.defs.items():
            if words(schema):
                self.defs[name] = {"type": "string", "enum": words(schema)}
            elif "oneOf" in schema:
                self.defs[name] = {"oneOf": [flat for choice in schema["oneOf"] for flat in self.variants(choice)]}

    def variants(self, schema: Json) -> list[Json]:
        inner = self.defs[target(schema)] if "$ref" in schema else {}
        return [merged(schema, choice) for choice in inner.get("oneOf", [inner])]

    def data(self) -> str:
        """One schema to a line, so that a change to the protocol is a small diff."""
        rows = {}
        for name, variants in self.rows.items():
            whole = [merged(self.envelope, variant) for variant in variants]
            rows[name] = whole[0] if len(whole) == 1 else {"oneOf": whole}
        inputs = {tag(row): row for row in self.defs["InputRow"]["oneOf"]}
        # Rows are checked by their type, so the notification that carries one needs only an object.
        defs = self.defs | {"Envelope": {"type": "object"}}
        tables = []
        for title, table in {"methods": self.methods, "rows": rows, "inputs": inputs, "$defs": defs}.items():
            lines = (f'"{name}":{json.dumps(schema, separators=(",", ":"))}' for name, schema in table.items())
            tables.append(f'"{title}":{{\n' + ",\n".join(lines) + "\n}")
        return "{" + ",\n".join(tables) + "}\n"


class Module:
    """The text of generated.py. A name is defined before its first use, so nothing is a forward reference."""

    def __init__(self, protocol: Protocol) -> None:
        self.protocol = protocol
        self.definitions: dict[str, str] = {}

    def define(self, name: str, text: str) -> str:
        if self.definitions.setdefault(name, text) != text:
            raise ValueError(f"two types are called {name}")
        return name

    def alias(self, name: str, value: str) -> str:
        return name if name == value else self.define(name, f"{name}: TypeAlias = {value}")

    def fields(self, schema: Json) -> dict[str, str]:
        required = schema.get("required", [])
        return {
            key: self.annotation(field) if key in required else f"NotRequired[{self.annotation(field)}]"
            for key, field in schema["properties"].items()
        }

    def annotation(self, schema: Any) -> str:
        if schema in (True, {}):
            return "Any"
        if "$ref" in schema:
            return self.named(target(schema), self.protocol.defs[target(schema)])
        if words(schema):
            return f"Literal{json.dumps(words(schema))}"
        if "anyOf" in schema:
            return " | ".join(map(self.annotation, schema["anyOf"]))
        if isinstance(schema["type"], list):
            return " | ".join(SCALARS[kind] for kind in schema["type"])
        if schema["type"] == "array":
            return f"list[{self.annotation(schema['items'])}]"
        if schema["type"] == "object":
            return f"dict[str, {self.annotation(schema.get('additionalProperties', True))}]"
        return SCALARS[schema["type"]]

    def named(self, name: str, schema: Json) -> str:
        if "oneOf" in schema:
            suffix = {"InputRow": "Row", "InputBlock": "Block"}.get(name, name)
            return self.alias(name, " | ".join(self.named(pascal(tag(v)) + suffix, v) for v in schema["oneOf"]))
        if "properties" in schema:
            fields = ", ".join(f'"{key}": {annotation}' for key, annotation in self.fields(schema).items())
            return self.define(name, f'{name} = TypedDict("{name}", {{{fields}}})')
        return self.alias(name, self.annotation(schema))

    def row_class(self, name: str, bases: str, fields: dict[str, str]) -> str:
        body = "".join(f"\n    {key}: {annotation}" for key, annotation in fields.items())
        return self.define(name, f"class {name}({bases}):{body}")

    def row(self, kind: str, variants: list[Json]) -> str:
        name = pascal(kind) + "Row"
        if kind == "outcome":
            fields = self.fields(variants[0]) | {"structured": "NotRequired[T]"}
            return self.alias(name, self.row_class("TypedOutcome", "Envelope, Generic[T]", fields) + "[Any]")
        prefixes = [pascal(tag(variant)) for variant in variants] if len(variants) > 1 else [""]
        classes = (
            self.row_class(p + name, "Envelope", self.fields(v)) for p, v in zip(prefixes, variants, strict=True)
        )
        return self.alias(name, " | ".join(classes))

    def requests(self, name: str, keyword: str) -> str:
        lines = [f"class {name}:"]
        timeout = "*, timeout: float | None = ..."
        for method, spec in self.protocol.methods.items():
            if spec["from"] == "host" and "result" in spec:
                params, result = target(spec["params"]), target(spec["result"])
                default = "" if {"required", "oneOf"} & self.protocol.defs[params].keys() else " | None = None"
                head = f'{keyword} request(self, method: Literal["{method}"], params: {params}{default}, {timeout})'
                lines += ["    @overload", f"    {head} -> {result}: ..."]
        wait = "await " if keyword.startswith("async") else ""
        lines += [
            f"    {keyword} request(self, method: str, params: Any = None, **timer: Any) -> Any:",
            '        """Call a method of the runner. `timeout` is in seconds, and None waits for ever."""',
            f"        return {wait}self._request(method, params, **timer)",
            f"    {keyword} _request(self, method: str, params: Any, **timer: Any) -> Any: raise NotImplementedError",
        ]
        return self.define(name, "\n".join(lines))

    def text(self) -> Iterator[str]:
        protocol = self.protocol
        self.define("RUNNER_PROTOCOL", f"RUNNER_PROTOCOL: Final = {protocol.version}")
        self.row_class("Envelope", "TypedDict", self.fields(protocol.envelope))
        self.alias("Row", " | ".join(self.row(kind, variants) for kind, variants in protocol.rows.items()))
        self.alias("RowType", f"Literal{json.dumps(list(protocol.rows))}")
        inputs = [tag(row) for row in protocol.defs["InputRow"]["oneOf"]]
        self.alias("InputRowType", f"Literal{json.dumps(inputs)}")
        for method, spec in protocol.methods.items():
            for part in ("params", "result"):
                if part in spec and method != "row":
                    self.alias(pascal(method) + pascal(part), self.annotation(spec[part]))
        for name, original in ALIASES.items():
            self.alias(name, self.named(original, protocol.defs[original]))
        for name, original in WORD_LISTS.items():
            self.define(name, f"{name}: Final = {json.dumps(words(protocol.defs[original]))}")
        self.requests("TypedRequests", "async def")
        self.requests("TypedSyncRequests", "def")
        yield HEADER
        yield from self.definitions.values()
        yield f"__all__ = {json.dumps(sorted(self.definitions))}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is out of date")
    check = parser.parse_args().check
    protocol = Protocol(json.loads((ROOT / "schemas/protocol.json").read_text()))
    for name, text in {"generated.py": "\n".join(Module(protocol).text()), "generated.json": protocol.data()}.items():
        if not check:
            (PACKAGE / name).write_text(text)
        elif (PACKAGE / name).read_text() != text:
            sys.exit(f"{name} is out of date: run scripts/generate_sdk.py")


if __name__ == "__main__":
    main()
