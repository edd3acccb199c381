"""Writing a run's cubes, halos and particles for other programs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import xarray as xr

from pipeline.analysis.measurement import RESTORED
from pipeline.api import opening
from pipeline.api.arguments import expect
from pipeline.api.models import RunModels
from pipeline.api.posteriors import KEY, posterior_of
from pipeline.config import Config
from pipeline.config.cases import Case
from pipeline.config.root import split_of
from pipeline.errors import WigglesError
from pipeline.formats.bigfile import write_bigfile, write_bigfile_halos
from pipeline.formats.cube import DIMENSIONLESS, MILLIKELVIN, Cube, Facts, SkyPosition
from pipeline.formats.cube_files import cube_format, write_cube
from pipeline.formats.fits import ERROR, SAMPLE, append_fits_cube
from pipeline.formats.gadget import write_gadget
from pipeline.instrument.planning import sightline
from pipeline.learning.model_file import save_model
from pipeline.store.files import sync
from pipeline.store.manifest import load_manifest
from pipeline.store.paths import RunFolder
from pipeline.tasks.hydrogen import true_boxes
from pipeline.tasks.matter import CUBES, MatterBox
from pipeline.tasks.restoration import Restoration

# Of COSMOS, in degrees. No result depends on it, so it is not a setting.
RIGHT_ASCENSION = 150.119167
WITH_ERRORS, MOST_SAMPLES = (".fits", ".fit"), 1000


def export(
    run: RunFolder,
    target: Path,
    what: str,
    seed: int,
    suite: str,
    observation: str | None,
    overwrite: bool,
    samples: int = 0,
) -> list[Path]:
    """Write the `model`, or a seed's `halos`, `particles` or named cube, and return the files."""
    if (samples := checked_samples(samples, target)) and what not in RESTORED:
        raise WigglesError(f"only {' and '.join(RESTORED)} have samples")
    if what == "model":
        return _export_model(run, observation, target, overwrite)
    boxes = load_manifest(run).suite(suite)
    config = opening.open_config(run.path, suite=suite, observation=observation)
    if seed not in (seeds := true_boxes(run, boxes).finished()):
        known = (
            f"; the {len(seeds)} that it has run from {seeds[0]} to {seeds[-1]}" if seeds else ""
        )
        raise WigglesError(f"the {suite} suite has no finished seed {seed}{known}")
    ending = target.suffix.lower()
    with writing(target, overwrite) as (draft, written):
        if what == "halos":
            if ending != ".bigfile":
                raise WigglesError(f"{target}: a name for halos must end in .bigfile")
            halos = opening.open_halos(run.path, seed, suite)
            write_bigfile_halos(
                draft, halos, config.box.size, config.box.redshift, config.box.cell_size
            )
        elif what == "particles":
            if ending not in (".gadget", ".bigfile"):
                raise WigglesError(
                    f"{target}: a name for particles must end in .gadget or .bigfile"
                )
            if boxes.imported:
                raise WigglesError(
                    f"the {suite} suite was imported, and its particles are not kept"
                )
            particles = MatterBox(run, boxes, seed).particles()
            if ending == ".gadget":
                write_gadget(draft, particles)
            else:
                write_bigfile(draft, particles, config.box.cell_size)
        else:
            cube_format(target)
            save_cube(draft, _stored_cube(run, suite, observation, what, seed), config, samples)
    return written


def _export_model(
    run: RunFolder, observation: str | None, target: Path, overwrite: bool
) -> list[Path]:
    models = RunModels(run, load_manifest(run).observation(observation))
    cases = [Case.NOISY] if models.config.telescope.is_mosaic else list(Case)
    with writing(target, overwrite) as (draft, written):
        save_model(draft, {case: models.trained(case) for case in cases})
    return written


def checked_samples(samples: int, target: Path | None) -> int:
    if not 0 <= expect(samples, Integral, "samples", "a whole number") <= MOST_SAMPLES:
        raise WigglesError(f"a file takes from 0 to {MOST_SAMPLES} samples, not {samples}")
    if samples and not (target and target.name.lower().endswith(WITH_ERRORS)):
        raise WigglesError("samples are written only to a file whose name ends in .fits")
    return int(samples)


def append_errors(path: Path, restored: xr.DataArray, samples: int) -> np.ndarray:
    """Add to a FITS file the error, which is returned too, and the samples of the first seeds."""
    posterior = posterior_of(restored)
    append_fits_cube(path, error := posterior.error(), ERROR)
    for seed in range(samples):
        append_fits_cube(path, posterior.sample(seed), SAMPLE, number=seed + 1)
    return error


def facts_of(cube: xr.DataArray) -> Facts:
    """What was inferred about a restored cube, and whether it passed the trust check."""
    if "doubts" not in (attributes := cube.attrs):
        return {}
    names = [name for name in attributes if f"{name}_error" in attributes]
    facts = {key: attributes[key] for name in names for key in (name, f"{name}_error")}
    facts = {key: number for key, number in facts.items() if np.isfinite(number)}
    remarks = {key: attributes[key] for key in ("doubts", "cautions") if attributes.get(key)}
    return {"trusted": not attributes["doubts"], **facts, **remarks}


def save_cube(path: Path, cube: xr.DataArray, config: Config, samples: int = 0) -> None:
    """Write an (x, y, z) cube with the cells and redshift of `config`.

    It lies on the sky of its `fits_header` attribute, or else on that of `config`. A restored
    one in FITS gets its errors too.
    """
    line = sightline(config)
    sky = SkyPosition(RIGHT_ASCENSION, config.noise.declination, **vars(line))
    contents = Cube(
        cube.values,
        config.box.cell_size,
        config.box.redshift,
        units=DIMENSIONLESS if cube.attrs.get("units") == DIMENSIONLESS else None,
        cosmology={"omega_m": config.cosmology.omega_m},
        fits_header=cube.attrs.get("fits_header"),
        facts=facts_of(cube),
    )
    write_cube(path, contents, str(cube.name), sky)
    if samples or (KEY in cube.encoding and path.name.lower().endswith(WITH_ERRORS)):
        append_errors(path, cube, samples)


@contextmanager
def writing(target: Path, overwrite: bool) -> Iterator[tuple[Path, list[Path]]]:
    """Yield a draft to write, and a list that gets the finished files once they are in place."""
    _check_target(target, overwrite)
    written: list[Path] = []
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".wiggles-", dir=target.parent) as name:
        new, old = Path(name, "new"), Path(name, "old")
        new.mkdir()
        yield new / target.name, written
        # A large Gadget snapshot comes as several files.
        moves = {draft: target.with_name(draft.name) for draft in sorted(new.iterdir())}
        for path in new.rglob("*"):
            sync(path)
        for final in moves.values():
            _check_target(final, overwrite)
        for draft, final in moves.items():
            if draft.is_dir() and os.path.lexists(final):
                final.rename(old)
            written.append(draft.replace(final))


def _check_target(target: Path, overwrite: bool) -> None:
    if target.is_dir() and target.suffix.lower() != ".bigfile":
        raise WigglesError(f"{target} is a directory: name the file to write")
    if os.path.lexists(target) and not overwrite:
        raise WigglesError(f"{target} exists: choose another name, or ask to overwrite it")


def _stored_cube(
    run: RunFolder, suite: str, observation: str | None, name: str, seed: int
) -> xr.DataArray:
    cubes = opening.open(run.path, suite, observation).drop_vars("mean_tb").sel(realization=seed)
    # The files of cubes hold temperatures and densities, and no velocities.
    known = [
        str(one) for one, array in cubes.items() if array.units in (MILLIKELVIN, DIMENSIONLESS)
    ]
    if name not in known:
        names = ", ".join(known)
        raise WigglesError(
            f"the {suite} suite has no {name!r} to export, only {names}, halos, particles and model"
        )
    cube = cubes[name].compute()
    if name in CUBES and cube.isnull().any():
        raise WigglesError(f"the matter of seed {seed} was not kept")
    if cube.isnull().any():
        why = "yet" if split_of(seed) == "test" else "and only test seeds are"
        raise WigglesError(f"seed {seed} has not been restored {why}")
    if name in RESTORED:
        box = Restoration(
            run,
            (manifest := load_manifest(run)).suite(suite),
            seed,
            manifest.observation(observation),
        )
        if (doubt := box.fact("doubt", Case.of(name != "restored"))) is not None:
            cube.attrs["doubts"] = doubt and f"The errors of the cube would not hold: {doubt}."
    return cube
