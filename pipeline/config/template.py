"""A commented configuration, and the reference of settings, from the settings' own definitions."""

import textwrap
from collections.abc import Iterator
from itertools import groupby
from typing import Any, Literal, get_args, get_origin

import tomli_w
from pydantic.fields import FieldInfo

from pipeline.config.loading import PRESETS, fields, load_config, section_of
from pipeline.config.root import Config
from pipeline.config.section import flatten
from pipeline.errors import WigglesError

BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<", "multiple_of": "a multiple of"}
# These repeat every key of `cosmology`, so their own descriptions stand for them.
REPEATED = ("hydrogen.cosmology", "noise.cosmology")

INTRODUCTION = """# Settings

`wiggles init --reference` prints this page from the settings' definitions.

A configuration is a TOML file, which `wiggles init PRESET --out my.toml` starts for you. It needs
only the settings that differ from the defaults below, or from the preset that it names with
`preset = "paper"` on its first line. Paths are relative to the file. On the command line,
`--set table.key=value` changes one setting.
"""


def commented(preset: str) -> str:
    """A file that gives the same configuration as the preset."""
    if preset not in PRESETS:
        raise WigglesError(f"there is no preset {preset!r}, only {', '.join(PRESETS)}")
    values = _values(load_config(preset))
    # No preset sets it, and to write it out would ask for any power table to be scaled to it.
    del values["cosmology.sigma8"]
    lines = [f"# The {preset} preset. A setting that is commented out is unset."]
    for table, about, settings in _tables():
        # An empty table of this kind would itself add a suite.
        optional = "# " if table.endswith("NAME") or table in REPEATED else ""
        lines += ["", "", *_comment(about), f"{optional}[{table}]"] if table else [""]
        for key, field in settings:
            allowed = _allowed(field)
            lines += _comment(f"{field.description} ({allowed})" if allowed else field.description)
            name = key.rpartition(".")[2]
            if key in values:
                lines.append(f"{name} = {_toml(values[key])}")
            else:
                lines.append(f"# {name} = {'' if field.default is None else _toml(field.default)}")
    return "".join(f"{line.rstrip()}\n" for line in lines)


def reference() -> str:
    """docs/settings.md."""
    lines = [INTRODUCTION]
    for table, about, settings in _tables():
        lines += [f"## `[{table}]`", "", about, ""] if table else []
        lines += ["| Key | Default | Allowed | Meaning |", "|---|---|---|---|"] if settings else []
        for key, field in settings:
            default = "" if field.default in (None, {}) else f"`{_toml(field.default)}`"
            name = key.rpartition(".")[2]
            lines.append(f"| `{name}` | {default} | {_allowed(field)} | {field.description} |")
        lines += [""] if settings else []
    defaults = _values(Config())
    lines += ["## Presets", "", "| Preset | Differences from the defaults |", "|---|---|"]
    for preset in PRESETS:
        values = _values(load_config(preset)).items()
        changes = [f"`{key} = {_toml(new)}`" for key, new in values if new != defaults.get(key)]
        lines.append(f"| `{preset}` | {', '.join(changes) or 'None'} |")
    return "\n".join(lines) + "\n"


def _tables() -> Iterator[tuple[str, str, list[tuple[str, FieldInfo]]]]:
    """Each table's name, description and settings."""
    for table, settings in groupby(fields(), lambda item: item[0].rpartition(".")[0]):
        section, about = Config, ""
        for name in table.removesuffix(".NAME").split(".") if table else []:
            field = section.model_fields[name]
            section = section_of(field)  # type: ignore[assignment]
            about = field.description or str(section.__doc__)
        yield table, about, [] if table in REPEATED else list(settings)


def _values(config: Config) -> dict[str, Any]:
    return dict(flatten(config.model_dump(exclude_none=True)))


def _allowed(field: FieldInfo) -> str:
    if get_origin(field.annotation) is Literal:
        return ", ".join(map(_toml, get_args(field.annotation)))
    return ", ".join(
        f"{sign} {_toml(getattr(limit, name))}"
        for name, sign in BOUNDS.items()
        for limit in field.metadata
        if getattr(limit, name, None) is not None
    )


def _toml(value: Any) -> str:
    if isinstance(value, float) and value >= 1e6:
        return f"{value:g}".replace("e+0", "e").replace("e+", "e")
    if isinstance(value, tuple):
        return str(list(value))
    return "{}" if value == {} else tomli_w.dumps({"v": value}).removeprefix("v = ").strip()


def _comment(text: str | None) -> list[str]:
    return textwrap.wrap(text or "", 100, initial_indent="# ", subsequent_indent="# ")
