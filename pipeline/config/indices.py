"""The text of --indices: indicators of xclim with their arguments, as in tx_days_above(thresh=35 degC)."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from pipeline.config.yaml_text import parse_yaml

_CALL = re.compile(r"\s*(\w+)\s*(?:\((.*)\))?\s*", re.DOTALL)
_FORM = "write an index as frost_days, or in quotes as 'tx_days_above(thresh=35 degC, season=JJA)'"


def parsed_index(text: str) -> tuple[str, dict[str, Any]]:
    """The indicator's name, and its arguments."""
    if not (call := _CALL.fullmatch(text)):
        raise ValueError(_FORM)
    arguments = {}
    for argument in re.split(r",\s*(?=\w+\s*=)", call[2]) if (call[2] or "").strip() else ():
        key, _, value = (part.strip() for part in argument.partition("="))
        if not (key.isidentifier() and value):
            raise ValueError(_FORM)
        arguments[key] = _as_value(value)
    return call[1], arguments


def _as_value(text: str) -> Any:
    if text[0] in "['\"":
        value = parse_yaml(text, "--indices")
        return [_as_value(str(item)) for item in value] if isinstance(value, list) else value
    if re.fullmatch(r"[-+]?\d+(\.\d*)?", text):
        return float(text) if "." in text else int(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def _as_calls(given: Any) -> Any:
    """Turn text, a list or a mapping of names to arguments into a list of texts such as `frost_days(thresh=0 degC)`."""
    if isinstance(given, str) and given.lstrip().startswith(("{", "[")):
        given = parse_yaml(given, "--indices")
    if isinstance(given, Mapping):
        if not all(isinstance(each or {}, Mapping) for each in given.values()):
            raise ValueError(_FORM)
        pairs = {name: [f"{key}={value}" for key, value in (each or {}).items()] for name, each in given.items()}
        given = [f"{name}({', '.join(each)})" if each else name for name, each in pairs.items()]
    if isinstance(given, str):
        given = [each.strip() for each in re.split(r",(?![^()]*\))", given) if each.strip()]
        return [each for each in given if parsed_index(each)]
    if not isinstance(given, list | tuple):
        raise ValueError(_FORM)
    return list(dict.fromkeys(call for each in given for call in _as_calls(each)))


Indices = Annotated[tuple[str, ...], BeforeValidator(_as_calls)]
