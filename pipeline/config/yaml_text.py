"""YAML as people type it. Scalars stay text until a setting's own type converts them.

YAML's own guesses would misread `1e-4` (text), `2:00:00` (7200), `no` (false) and `010` (8).
"""

from pathlib import Path
from typing import Any

import yaml

from pipeline.errors import ConfigError

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000  # with aliases expanded
_NULLS = {"", "~", "null", "Null", "NULL"}


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot read this config file: {error.strerror}. Check the path.") from None
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{path}: a config file may have {MAX_BYTES:,} bytes at most. Is this the right file?")
    settings = parse_yaml(content, origin=str(path))
    if settings is not None and not isinstance(settings, dict):
        raise ConfigError(f"{path}: expected one 'name: value' on each line, with a space after the colon.")
    return settings or {}


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        _check_depth(text, origin)
        root = yaml.compose(text, Loader=yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        advice = "Check indents and quotes, and use plain spaces in place of tabs and no-break spaces."
        raise ConfigError(f"{origin}{line}: not valid YAML: {error.problem}. {advice}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{origin}: not a text file in UTF-8 or UTF-16. Save it as UTF-8.") from None
    except (OverflowError, ValueError):  # from an escape such as "\U99999999"
        raise ConfigError(f"{origin}: not valid YAML: a backslash starts no character. Use single quotes.") from None
    return None if root is None else _PlainData(origin).build(root, depth=0)


def dump_yaml(settings: dict[str, Any]) -> str:
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, width=120)


def _check_depth(text: str | bytes, origin: str) -> None:
    """Refuse deep nesting on the flat stream of events, before the composer recurses into it."""
    depth = 0
    for event in yaml.parse(text, Loader=yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise ConfigError(f"{origin}: nested more than {MAX_DEPTH} levels deep. Flatten it.")


class _PlainData:
    """Turns YAML's nodes into lists, dictionaries and text, and limits how far aliases expand."""

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.values = 0

    def build(self, node: yaml.Node, depth: int) -> Any:
        self.values += 1
        if self.values > MAX_VALUES or depth > MAX_DEPTH:
            raise ConfigError(
                f"{self.origin}: expands to over {MAX_VALUES:,} values or {MAX_DEPTH} levels. Use fewer aliases."
            )
        if isinstance(node, yaml.ScalarNode):
            return None if node.style is None and node.value in _NULLS else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        return self._mapping(node, depth)

    def _mapping(self, node: yaml.Node, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            where = f"{self.origin}, line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise ConfigError(f"{where}: a key must be a plain name.")
            if key.value in mapping:
                raise ConfigError(f"{where}: '{key.value}' is given twice. Keep one.")
            mapping[key.value] = self.build(value, depth + 1)
        merges = any(key.value == "<<" and key.style is None for key, _ in node.value)  # in quotes, it is a name
        inherited = mapping.pop("<<") if merges else {}
        if not isinstance(inherited, dict):
            raise ConfigError(f"{self.origin}: '<<' takes one mapping.")
        return inherited | mapping
