"""Arguments that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from pipeline.config import Config

Source = Annotated[
    str,
    typer.Argument(
        metavar="CONFIG",
        help="A TOML file, or demo, survey, general, workstation, production or paper.",
    ),
]
Directory = Annotated[Path, typer.Argument(metavar="DIR", help="A run's directory.")]
Output = Annotated[Path, typer.Option("--out", metavar="DIR", help="The run's directory.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change one setting. May be repeated."),
]


def configuration(source: str, overrides: list[str] | None) -> "Config":
    from pipeline.config.loading import load_config, parse_override

    return load_config(source, dict(map(parse_override, overrides or [])))
