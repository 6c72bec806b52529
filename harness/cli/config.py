"""Defaults from `[tool.gpudiff]` in the current folder's pyproject.toml."""

import tomllib
from pathlib import Path
from typing import Any

import click

FILE = Path("pyproject.toml")


def defaults_from_pyproject(group: click.Group) -> dict[str, Any]:
    try:
        document = tomllib.loads(FILE.read_text(encoding="utf-8-sig")) if FILE.is_file() else {}
    except ValueError as error:
        raise click.ClickException(f"{FILE} is not valid UTF-8 TOML: {error}. Correct it.") from error
    used: set[str] = set()
    table = document.get("tool", {}).get("gpudiff", {})
    defaults = defaults_of(group, table, {}, "", used)
    for key in sorted(keys_of(table, "") - used):
        raise click.ClickException(
            f"{FILE}: [tool.gpudiff] has {key!r}, which is no option. See `gpudiff COMMAND --help`."
        )
    return defaults


def keys_of(table: dict[str, Any], prefix: str) -> set[str]:
    nested = (keys_of(value, f"{prefix}{key}.") for key, value in table.items() if isinstance(value, dict))
    return {prefix + key for key, value in table.items() if not isinstance(value, dict)}.union(*nested)


def defaults_of(
    command: click.Command,
    table: dict[str, Any],
    inherited: dict[str, tuple[str, Any]],
    prefix: str,
    used: set[str],
) -> dict[str, Any]:
    """A key applies to each command that has that option. A command's own table overrides those around it."""
    values = inherited | {
        key.replace("_", "-"): (prefix + key, value)
        for key, value in table.items()
        if not isinstance(value, dict)
    }
    if isinstance(command, click.Group):
        tables = {name: own if isinstance(own := table.get(name), dict) else {} for name in command.commands}
        return {
            name: defaults_of(sub, tables[name], values, f"{prefix}{name}.", used)
            for name, sub in command.commands.items()
        }
    defaults: dict[str, Any] = {}
    for option in command.params:
        if (
            isinstance(option, click.Option)
            and option.name
            and (found := values.get(option.opts[0].lstrip("-")))
        ):
            key, value = found
            used.add(key)
            parts = [str(part) for part in (value if isinstance(value, list) else [value])]
            defaults[option.name] = parts if option.multiple else ",".join(parts)
    return defaults
