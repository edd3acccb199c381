"""From a preset or a TOML file, and overrides, to a validated configuration."""

import difflib
import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic.fields import FieldInfo

from pipeline.config.hi_mass import tabulated
from pipeline.config.root import Config, from_settings, split_key
from pipeline.config.section import Section, flatten
from pipeline.config.suites import suites_of
from pipeline.errors import WigglesError

PRESETS = {path.stem: path for path in sorted((Path(__file__).parent / "presets").glob("*.toml"))}


def load_config(source: str | Path = "demo", overrides: Mapping[str, Any] | None = None) -> Config:
    """Read a preset or a TOML file, then apply overrides such as ``{"box.size": 128.0}``.

    Paths in a file are relative to the file, and those in overrides to the working directory.
    """
    if not isinstance(source, str | os.PathLike):
        raise WigglesError(
            f"a configuration comes from a preset or a file, not the type {type(source).__name__}"
        )
    path = PRESETS.get(source, Path(source)) if isinstance(source, str) else Path(source)
    return _overridden(_read(path), overrides or {})


def with_overrides(config: Config, overrides: Mapping[str, Any]) -> Config:
    """A copy of a configuration with changes, which are given as to `load_config`."""
    dumped = flatten(config.model_dump(exclude_none=True))
    settings = {key: value for key, value in dumped if value != {}}
    if not config.cosmology.sigma8_is_given:
        del settings["cosmology.sigma8"]
    return _overridden(settings, overrides)


def parse_override(assignment: str) -> tuple[str, Any]:
    """Split KEY=VALUE. The value is TOML, or else plain text, so that words need no quotes."""
    key, equals, text = (part.strip() for part in assignment.partition("="))
    if not equals:
        raise WigglesError(f"--set takes KEY=VALUE, not {assignment!r}")
    if text.startswith(("[", "{", '"', "'")) or text in ("true", "false"):
        try:
            return key, tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError as error:
            raise WigglesError(f"--set {key}: {error}") from None
    # Numbers stay text until their setting's type is known: an account may be "0042".
    return key, text


def fields(section: type[Section] = Config, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield every dotted key with its definition. A table of named tables has the key NAME."""
    for name, field in section.model_fields.items():
        if (inner := section_of(field)) is None:
            yield prefix + name, field
        else:
            named = "NAME." if get_origin(field.annotation) is dict else ""
            yield from fields(inner, f"{prefix}{name}.{named}")


def section_of(field: FieldInfo) -> type[Section] | None:
    """The table that a field holds, if it is not a plain setting."""
    kinds = (field.annotation, *get_args(field.annotation))
    return next((k for k in kinds if isinstance(k, type) and issubclass(k, Section)), None)


def _overridden(settings: dict[str, Any], overrides: Mapping[str, Any]) -> Config:
    if not isinstance(overrides, Mapping):
        raise WigglesError(
            f"overrides should be a dict, not of the type {type(overrides).__name__}"
        )
    config = from_settings(settings | _checked(overrides, Path.cwd()))
    suites_of(config)
    return config


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise WigglesError(f"{path} is neither a file nor a preset ({', '.join(PRESETS)})")
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise WigglesError(f"{path} is not TOML in UTF-8: {error}") from None
    if not tables:
        raise WigglesError(f"{path} holds no settings; `wiggles init` prints some to start from")
    presets = [str(tables.pop(key)).lower() for key in list(tables) if key.lower() == "preset"]
    settings = _checked(tables, path.parent)
    for preset in presets:
        if preset not in PRESETS:
            raise WigglesError(f"{path}: preset {preset!r} is not one of {', '.join(PRESETS)}")
        settings = _read(PRESETS[preset]) | settings
    return settings


def _checked(tables: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Flat settings under their proper keys, with the files that they name located."""
    known = dict(fields())
    settings: dict[str, Any] = {}
    for typed, value in flatten(tables):
        # An empty table holds no key to tell where its suite's name ends.
        is_bare_suite = value == {} and typed.lower().startswith("suites.")
        if is_bare_suite and len(split_key(f"{typed}.wiggle_shift")) == 3:
            typed, value = f"{typed}.wiggle_shift", 1.0
        written = split_key(typed)
        parts = [part.lower() for part in written]
        scope = ""
        if parts[0] == "suites" and len(parts) > 1:
            scope, parts = f"suites.{written[1]}.", parts[2:]
        key = ".".join(parts)
        valid = [name for name in known if not name.startswith("suites.")]
        if scope:
            changeable = ("box.", "cosmology.", "halos.", "hydrogen.")
            valid = [name for name in valid if name.startswith(changeable)]
            valid += ["wiggle_shift", "from_prior"]
        if value == {} and any(name.startswith(f"{key}." if key else "") for name in valid):
            continue
        if value == {} and key == "suites":
            continue
        if key not in valid:
            raise WigglesError(
                f"unknown setting {typed}; the nearest is {scope}{_nearest(key, valid)}"
            )
        if scope + key in settings:
            raise WigglesError(f"{scope}{key} is set twice")
        if key in known and value is not None and "Path" in str(known[key].annotation):
            value = _existing_file(scope + key, value, folder)
        if key == "hydrogen.hi_mass" and value is not None:
            value = tabulated(scope + key, value)
        settings[scope + key] = value
    return settings


def _nearest(key: str, valid: list[str]) -> str:
    # A right word in the wrong table is as common as a misspelling.
    misplaced = [name for name in valid if name.rpartition(".")[2] == key.rpartition(".")[2]]
    return difflib.get_close_matches(key, misplaced or valid, n=1, cutoff=0)[0]


def _existing_file(key: str, value: Any, folder: Path) -> Path:
    path = (folder / Path(str(value)).expanduser()).resolve()
    if not path.is_file():
        raise WigglesError(f"{key}: there is no file {path}")
    return path
