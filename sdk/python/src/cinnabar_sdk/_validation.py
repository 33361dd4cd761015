"""The part of JSON Schema that rows, replies and structured answers are read against. Other keywords pass."""

import json
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

_KINDS = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", float: "number"}
_TYPE_NAMES = (*_KINDS.values(), "null")
_NUMBER_BOUNDS = {
    "minimum": (operator.ge, "at least"),
    "maximum": (operator.le, "at most"),
    "exclusiveMinimum": (operator.gt, "more than"),
    "exclusiveMaximum": (operator.lt, "less than"),
}
_SIZE_BOUNDS = ("minLength", "maxLength", "minItems", "maxItems")


@dataclass(frozen=True)
class Issue:
    """One way in which a value misses its schema. `path` reads like `items[0].name`, and is empty at the root."""

    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


def validate(schema: Mapping[str, Any], value: Any, path: str = "") -> list[Issue]:
    """Every way in which `value` misses `schema`."""
    return validate_within(schema, schema, value, path)


def validate_within(root: Mapping[str, Any], schema: Any, value: Any, path: str = "") -> list[Issue]:
    """As `validate`, for a schema whose references point into `root`."""
    issues: list[Issue] = []
    _check(root, schema, value, path, issues)
    return issues


def _kind(value: Any) -> str:
    if kind := _KINDS.get(type(value)):
        return kind
    if value is None:
        return "null"
    return next((kind for base, kind in _KINDS.items() if isinstance(value, base)), type(value).__name__)


def _same(left: Any, right: Any) -> bool:
    # In Python True == 1, and in JSON it does not.
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def _referent(root: Any, reference: str) -> Any:
    """What a pointer into this document names. Any other reference is left to the runner, so it admits everything."""
    head, *steps = reference.split("/")
    if head != "#":
        return True
    for step in steps:
        root = root.get(step.replace("~1", "/").replace("~0", "~"), True) if isinstance(root, dict) else True
    return root


def _check(root: Any, schema: Any, value: Any, path: str, issues: list[Issue], followed: tuple[str, ...] = ()) -> None:
    if isinstance(schema, bool):
        if not schema:
            issues.append(Issue(path, "is not allowed"))
        return
    if "$ref" in schema and schema["$ref"] not in followed:
        followed = (*followed, schema["$ref"])
        _check(root, _referent(root, schema["$ref"]), value, path, issues, followed)
    kind = _kind(value)
    if (wanted := schema.get("type", kind)) != kind:
        names = [wanted] if isinstance(wanted, str) else wanted
        as_number = kind == "integer" and "number" in names
        as_integer = kind == "number" and "integer" in names and value.is_integer()
        if not (kind in names or as_number or as_integer):
            issues.append(Issue(path, f"expected {' or '.join(names)}, found {kind}"))
            return
    elif len(schema) == 1 and "type" in schema:
        return  # Most fields of a row state only their type, and a session can stream rows by the ten thousand.
    if "const" in schema and not _same(value, schema["const"]):
        issues.append(Issue(path, f"expected {json.dumps(schema['const'])}"))
    if "enum" in schema and not any(_same(value, choice) for choice in schema["enum"]):
        issues.append(Issue(path, f"expected one of {json.dumps(schema['enum'])}"))
    for part in schema.get("allOf", ()):
        _check(root, part, value, path, issues, followed)
    for union in ("anyOf", "oneOf"):
        if choices := schema.get(union):
            attempts: list[list[Issue]] = [[] for _ in choices]
            for choice, attempt in zip(choices, attempts, strict=True):
                _check(root, choice, value, path, attempt, followed)
            nearest = min(attempts, key=len)
            issues.extend(nearest)
    if kind == "object":
        _check_object(root, schema, value, path, issues)
    elif kind == "array":
        _check_size(schema, "Items", "items", len(value), path, issues)
        if "items" in schema:
            for index in range(len(schema.get("prefixItems", ())), len(value)):
                _check(root, schema["items"], value[index], f"{path}[{index}]", issues)
    elif kind == "string":
        _check_size(schema, "Length", "characters", len(value), path, issues)
    elif kind in ("integer", "number"):
        for keyword, (holds, words) in _NUMBER_BOUNDS.items():
            if keyword in schema and not holds(value, schema[keyword]):
                issues.append(Issue(path, f"expected {words} {schema[keyword]}"))


def _check_object(root: Any, schema: Any, value: dict[str, Any], path: str, issues: list[Issue]) -> None:
    prefix = path and f"{path}."
    for key in schema.get("required", ()):
        if key not in value:
            issues.append(Issue(f"{prefix}{key}", "required"))
    declared = schema.get("properties", {})
    others = "patternProperties" in schema or schema.get("additionalProperties", True)
    for key, field in value.items():
        _check(root, declared.get(key, others), field, f"{prefix}{key}", issues)


def _check_size(schema: Any, keyword: str, unit: str, size: int, path: str, issues: list[Issue]) -> None:
    if size < (least := schema.get(f"min{keyword}", 0)):
        issues.append(Issue(path, f"expected at least {least} {unit}"))
    if size > (most := schema.get(f"max{keyword}", size)):
        issues.append(Issue(path, f"expected at most {most} {unit}"))


def schema_problem(schema: Any, at: str = "schema") -> str | None:
    """Why `schema` is not a JSON Schema, as far as the keywords that `validate` reads can tell."""
    problem = next(_problems(schema, at), None) if isinstance(schema, dict) else f"{at} must be an object"
    return problem and f"not a JSON Schema: {problem}"


def _problems(schema: Any, at: str) -> Iterator[str]:
    if isinstance(schema, bool):
        return
    if not isinstance(schema, dict):
        yield f"{at} must be an object or a boolean"
        return
    for keyword, value in schema.items():
        here = f"{at}.{keyword}"
        if keyword == "type":
            if any(name not in _TYPE_NAMES for name in (value if isinstance(value, list) else [value])):
                yield f"{here} must be one of {', '.join(_TYPE_NAMES)}, or a list of them, not {value!r}"
        elif keyword in ("properties", "$defs", "definitions"):
            if not isinstance(value, dict):
                yield f"{here} must be an object of schemas"
            else:
                for name, inner in value.items():
                    yield from _problems(inner, f"{here}.{name}")
        elif keyword in ("items", "additionalProperties"):
            yield from _problems(value, here)
        elif keyword in ("allOf", "anyOf", "oneOf", "prefixItems", "enum", "required") and not isinstance(value, list):
            yield f"{here} must be an array"
        elif keyword in ("allOf", "anyOf", "oneOf", "prefixItems"):
            for index, inner in enumerate(value):
                yield from _problems(inner, f"{here}[{index}]")
        elif keyword == "required" and not all(isinstance(name, str) for name in value):
            yield f"{here} must hold only strings"
        elif keyword == "$ref" and not isinstance(value, str):
            yield f"{here} must be a string"
        elif (keyword in _NUMBER_BOUNDS or keyword in _SIZE_BOUNDS) and _kind(value) not in ("integer", "number"):
            yield f"{here} must be a number"
