"""The commands that take in, or write out, files of the user's own."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.display import console, stepping
from pipeline.cli.options import Directory, Output, Overrides, configuration
from pipeline.errors import WigglesError
from pipeline.store.paths import RunFolder

File = Annotated[
    Path, typer.Option("--out", metavar="FILE", help="The file to write. Its ending is its format.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")]
Dataset = Annotated[
    str | None, typer.Option(metavar="NAME", help="Which to read, in a file that holds several.")
]
Observation = Annotated[
    str | None, typer.Option(metavar="NAME", help="The default is the run's first.")
]
Samples = Annotated[
    int, typer.Option(metavar="N", help="Add so many posterior samples to a restored FITS cube.")
]
Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="default, a model's file, or a run's directory.")
]


def init(
    preset: Annotated[
        str,
        typer.Argument(
            metavar="PRESET", help="demo, survey, general, workstation, production or paper."
        ),
    ] = "demo",
    out: Annotated[
        Path | None, typer.Option("--out", metavar="FILE", help="Write this instead of printing.")
    ] = None,
    reference: Annotated[
        bool, typer.Option("--reference", help="Give the reference of settings, in Markdown.")
    ] = False,
) -> None:
    """Print or write a configuration, with every setting explained."""
    from pipeline.config import template

    text = template.reference() if reference else template.commented(preset)
    if out is None:
        typer.echo(text.encode(), nl=False)
        return
    if out.exists():
        raise WigglesError(f"{out} exists: choose another name, or remove it")
    out.write_text(text, encoding="utf-8")
    console.print(f"Wrote {out}")


def import_suite(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Snapshots or cubes, each one realization."),
    ],
    out: Output,
    suite: Annotated[str, typer.Option(metavar="NAME", help="The new suite's name.")] = "imported",
    config: Annotated[
        str | None,
        typer.Option("--config", metavar="CONFIG", help="The run's file or preset, if DIR is new."),
    ] = None,
    halos: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="A Rockstar or bigfile catalogue, once for each snapshot."
        ),
    ] = None,
    overrides: Overrides = None,
    dataset: Dataset = None,
    length_unit: Annotated[
        str | None, typer.Option(metavar="UNIT", help="Mpc/h or kpc/h, if a header cannot tell.")
    ] = None,
    mean_tb: Annotated[
        float | None, typer.Option(metavar="MK", help="Scale cubes of δ or 1 + δ by this mean T_b.")
    ] = None,
) -> None:
    """Make a suite from Gadget or bigfile snapshots, or from cubes.

    --set changes CONFIG if one is given, and otherwise this suite's own cosmology, halos and
    hydrogen settings.
    """
    from pipeline.config.loading import parse_override

    settings = None if config is None else configuration(config, overrides)
    changes = {} if settings else dict(map(parse_override, overrides or []))
    from pipeline.api import importing

    sources = importing.Sources(files, halos or [], dataset, length_unit, mean_tb)
    importing.import_suite(RunFolder.at(out), suite, sources, settings, changes, console.print)
    console.print(f"`wiggles run` on {out} now restores the suite {suite}, and reports on it.")


def export(
    directory: Directory,
    out: File,
    seed: Annotated[
        int, typer.Option(help="The realization. Test seeds start at 200001.")
    ] = 200001,
    what: Annotated[
        str,
        typer.Option(metavar="NAME", help="A cube such as restored; halos; particles; or model."),
    ] = "delta_tb",
    suite: Annotated[
        str,
        typer.Option(metavar="NAME", help="A test seed is in several: the default has wiggles."),
    ] = "wiggle",
    observation: Observation = None,
    samples: Samples = 0,
    overwrite: Overwrite = False,
) -> None:
    """Write a cube, halos or particles for other programs, or the model for a colleague.

    Cubes go to .fits, .h5, .npy or .bigfile, halos to .bigfile, particles to .gadget or .bigfile.
    """
    from pipeline.api import exporting

    run, what = RunFolder.at(directory), what.lower()
    content = "the model" if what == "model" else f"{what} of seed {seed} in the suite {suite}"
    for path in exporting.export(run, out, what, seed, suite, observation, overwrite, samples):
        console.print(f"Wrote {path}: {content}")


def model(model: Model = "default", observation: Observation = None) -> None:
    """Say how a model was made, and where it holds."""
    from pipeline.api.models import open_models

    for label, text in open_models(model, observation).record.items():
        console.print(f"{label}: {text}")


def with_each_psf_named(arguments: list[str]) -> list[str]:
    """`--psf a b` as `--psf a --psf b`, since an option of typer's takes one value."""
    named: list[str] = []
    for argument in arguments:
        if named[-2:-1] == ["--psf"] and not argument.startswith("-"):
            named.append("--psf")
        named.append(argument)
    return named


def restore(
    model: Model,
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="An npy, HDF5, FITS or bigfile cube in mK; or with --psf, dirty FITS images.",
        ),
    ],
    out: File,
    psf: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE...", help="The images' PSFs: cubes, or quoted patterns."),
    ] = None,
    noise: Annotated[
        float | None,
        typer.Option(metavar="JY", help="One channel's rms in Jy/beam. The default is measured."),
    ] = None,
    dish_diameter: Annotated[
        float | None,
        typer.Option(
            metavar="METRES", help="The default is MeerKAT's for its images, or the model's."
        ),
    ] = None,
    noisy: Annotated[
        bool | None,
        typer.Option(
            "--noisy/--noise-free",
            help="Whether a cube has noise, if neither its name nor the model can tell.",
        ),
    ] = None,
    mask: Annotated[bool, typer.Option("--mask", help="Apply the model's mask first.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Restore what the trust check refuses, and mark it.")
    ] = False,
    config: Annotated[
        str | None,
        typer.Option("--config", metavar="CONFIG", help="The survey, if it is not the model's."),
    ] = None,
    overrides: Overrides = None,
    samples: Samples = 0,
    observation: Observation = None,
    dataset: Dataset = None,
    overwrite: Overwrite = False,
) -> None:
    """Restore a cube of your own, or a telescope's images, with errors.

    --set changes one setting of the survey, such as box.redshift or foreground.buffer.
    """
    is_pattern = "*" in files[0].name and not files[0].exists()
    if psf and (mask or dataset or noisy is not None):
        raise WigglesError("--mask, --dataset, --noisy and --noise-free are not for images")
    if not psf and (len(files) > 1 or is_pattern or noise or dish_diameter):
        raise WigglesError(
            "several files, a pattern, --noise and --dish-diameter are for dirty images, which "
            "need --psf too"
        )
    from pipeline.api.job import Job
    from pipeline.api.models import open_models
    from pipeline.config.loading import load_config, parse_override

    changes = dict(map(parse_override, overrides or []))
    job = Job(
        open_models(model, observation), load_config(config) if config else None, changes, force
    )
    if psf:
        from pipeline.api.imaging import Images, restore_images

        images = Images(files, psf, noise, dish_diameter)
        with stepping() as progress:
            restored = restore_images(images, job, out, samples, overwrite, progress)
    else:
        from pipeline.api.cubes import restore_file

        restored = restore_file(files[0], dataset, job, noisy, mask, out, samples, overwrite)
    facts = restored.attrs
    for name in facts:
        if error := facts.get(f"{name}_error"):
            unit = " mK" if name in ("noise_level", "mean_tb") else ""
            console.print(f"Inferred {name}: {facts[name]:.3f} ± {error:.3f}{unit}")
    if "mean_tb" in facts:
        console.print("The hydrogen cannot leave the model's prior, so it is not a measurement.")
    for remark in filter(None, map(facts.get, ("doubts", "cautions"))):
        console.print(f"Warning: {remark}")
    console.print(f"Wrote {out} and {out.with_suffix('.html')}" if psf else f"Wrote {out}")
