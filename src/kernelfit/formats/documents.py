"""TOML and JSON, with errors that name the file."""

import json
import tomllib
from typing import Any

from kernelfit.model.errors import InputError

FORMAT_VERSION = 1


def parse_toml(text: str, path: str) -> dict[str, Any]:
    """Numbers with a point stay text, so that driver 460.80 keeps its zero."""
    try:
        return tomllib.loads(text, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid TOML: {error}", path) from error


def parse_json(text: str | bytes, path: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {error}", path, getattr(error, "pos", None)) from error


def require_version(found: object, path: str) -> None:
    if str(found) != str(FORMAT_VERSION):
        raise InputError(
            f"format version {found} is not one that this kernelfit reads ({FORMAT_VERSION})", path
        )


def toml_value(value: object) -> str:
    """Text, or a list or table of text."""
    if isinstance(value, dict):
        return (
            "{ " + ", ".join(f"{toml_value(key)} = {toml_value(item)}" for key, item in value.items()) + " }"
        )
    if isinstance(value, list):
        return "[" + ", ".join(map(toml_value, value)) + "]"
    escaped = (c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in str(value))
    return '"' + "".join(escaped) + '"'
