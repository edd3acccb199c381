"""Restoring a cube that is already on the model's cells."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr

from pipeline.api.arguments import in_millikelvin
from pipeline.api.cube_geometry import check_geometry
from pipeline.api.exchange import open_cube
from pipeline.api.exporting import checked_samples, save_cube, writing
from pipeline.api.job import Job, as_attributes
from pipeline.api.mapping import grid_of
from pipeline.api.models import RunModels
from pipeline.api.posteriors import Posteriors
from pipeline.config import Config
from pipeline.config.cases import Case
from pipeline.errors import WigglesError
from pipeline.formats.cube import check_redshift, same_redshift
from pipeline.formats.cube_files import cube_format
from pipeline.instrument.coverage import Coverage
from pipeline.instrument.imprint import subtract_if_evident
from pipeline.instrument.mosaic import Mosaic
from pipeline.instrument.perfect_mask import as_mosaic
from pipeline.instrument.spectrum import Spectrum
from pipeline.instrument.telescope import Telescope
from pipeline.instrument.users_cube import (
    check_cells,
    checked_cube,
    checked_survey_cube,
    is_perfectly_masked,
)
from pipeline.learning.posterior import Posterior
from pipeline.learning.trained import Trained
from pipeline.learning.trust import shows_other_noise
from pipeline.mesh.grid import DIMENSIONS
from pipeline.tasks.restoration import ATTRIBUTES


def restore_file(
    file: Path,
    dataset: str | None,
    job: Job,
    noisy: bool | None,
    mask: bool,
    out: Path,
    samples: int,
    overwrite: bool,
) -> xr.DataArray:
    cube_format(out)
    samples, given = checked_samples(samples, out), in_millikelvin(open_cube(file, dataset))
    with writing(out, overwrite) as (draft, _):
        restored = restore_cube(given, job, noisy, mask)
        restored.attrs["fits_header"] = given.attrs.get("fits_header")
        save_cube(draft, restored, _survey_of(given, job), samples)
    return restored


def restore_cube(given: xr.DataArray, job: Job, noisy: bool | None, mask: bool) -> xr.DataArray:
    """`given` is in mK."""
    survey = _survey_of(given, job)
    check_geometry("the cube", given.attrs.get("fits_header"), survey)
    check_redshift("the cube", given.attrs.get("redshift"), survey.box.redshift)
    cell_size = grid_of(given).cell_size if "x" in given.coords else None
    check_cells(given.values, cell_size, survey.box.cell_size)

    # Where nothing states the noise, a mosaic's model takes it from the cube.
    is_measured = job.models.config.telescope.is_mosaic and not job.states("noise.hours")
    is_named = given.name == Case.NOISY.variable("observed")
    is_implied = is_named or is_measured or "noise.hours" in job.changes
    case = Case.of(is_implied if noisy is None else noisy)
    model = job.models.trained(case)
    if model.checkpoint.is_for_mosaic:
        job.doubt("the cube", model.redshift_doubt(survey.box.redshift))
    telescope = job.telescope(model, survey)
    if isinstance(telescope, Mosaic) and is_perfectly_masked(telescope, given.values):
        telescope = telescope.ideal
    cube, coverage = _observed(given.values, model, telescope, survey, case, mask)
    spectrum, mean_tb = Spectrum.of(cube, coverage), model.checkpoint.expected_mean(coverage)
    # The imprint's table is for the model's own survey and noise.
    is_own = telescope is model.checkpoint.telescope
    is_own &= not (is_measured and shows_other_noise(spectrum, coverage.noise_level, mean_tb))
    if is_measured and case is Case.NOISY:
        if noisy is None and not is_named and not shows_other_noise(spectrum, 0, mean_tb):
            case = Case.NOISE_FREE
        level = spectrum.noise_level[0] if case is Case.NOISY else 0
        coverage = replace(coverage, noise_level=level)
        spectrum = replace(spectrum, coverage=coverage)
    elif noisy is None and case is Case.NOISE_FREE and shows_other_noise(spectrum, 0, mean_tb):
        raise WigglesError("the cube holds thermal noise: say so with noisy=True or --noisy")
    doubts = job.doubt("the cube", model.doubt(spectrum))

    restored = model.restore(cube, coverage)
    if not is_own:
        subtract_if_evident(coverage, restored.cube)
    elif model.imprint and case is Case.NOISY:
        is_mosaic = isinstance(telescope, Mosaic)
        if not (mask if is_mosaic else model.imprint.is_evidently_absent(telescope, cube)):
            model.imprint.subtract(telescope, restored.cube)

    name, posterior = case.variable("restored"), Posterior(model.errors, restored)
    attributes = {**ATTRIBUTES[name], "redshift": survey.box.redshift, "doubts": doubts}
    attributes |= as_attributes(model.inferred(spectrum, posterior))
    if isinstance(job.models, RunModels):
        attributes["observation"] = job.models.observation.name
    coordinates = given.coords if cell_size else telescope.grid(cube.shape).coordinates()
    result = xr.DataArray(restored.cube.copy(), coordinates, DIMENSIONS, name, attributes)
    Posteriors.attach(result, [posterior.fresh().fresh])
    return result


def _survey_of(given: xr.DataArray, job: Job) -> Config:
    """A model of many redshifts takes the cube's own."""
    survey, redshift = job.survey, given.attrs.get("redshift")
    if len(job.models.config.trained_redshifts) == 1 or job.config or "box.redshift" in job.changes:
        return survey
    if redshift is None:
        raise WigglesError(
            "the cube does not tell its redshift: give it the attribute `redshift`, or state it, "
            "as with --set box.redshift=1"
        )
    return survey if same_redshift(redshift, survey.box.redshift) else survey.at_redshift(redshift)


def _observed(
    cube: np.ndarray, model: Trained, telescope: Telescope, survey: Config, case: Case, mask: bool
) -> tuple[np.ndarray, Coverage]:
    """As the model takes it."""
    noisy, mean_tb = case is Case.NOISY, model.checkpoint.mean_tb
    if isinstance(telescope, Mosaic):
        return checked_survey_cube(telescope, cube, mask, noisy)
    seen = checked_cube(telescope, cube, mask, mean_tb), telescope.coverage(cube.shape, noisy)
    return as_mosaic(*seen, survey.box.redshift) if model.checkpoint.is_for_mosaic else seen
