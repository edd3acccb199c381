"""Making a run, and using its models."""

import warnings
from pathlib import Path
from typing import cast

import numpy as np
import xarray as xr

from pipeline.analysis.amplitude import AmplitudeCorrection
from pipeline.api.arguments import (
    ConfigLike,
    Paths,
    as_config,
    as_cube,
    as_paths,
    expect,
    in_millikelvin,
)
from pipeline.api.cube_geometry import check_geometry
from pipeline.api.mapping import grid_of
from pipeline.config.cases import Case
from pipeline.errors import WigglesError
from pipeline.formats.cube import check_redshift
from pipeline.instrument.mosaic import Mosaic
from pipeline.instrument.noise_evidence import is_evidently_noisy
from pipeline.instrument.users_cube import check_cells, checked_cube, checked_survey_cube
from pipeline.mesh.grid import DIMENSIONS
from pipeline.store.manifest import load_manifest
from pipeline.store.paths import RunFolder, as_path
from pipeline.tasks.imprint import ImprintTable
from pipeline.tasks.model import Model
from pipeline.tasks.restoration import ATTRIBUTES
from pipeline.tasks.results import amplitude_corrections
from pipeline.tasks.telescope import TelescopeTable


def run(config: ConfigLike, directory: str | Path, until: str = "analyze") -> Path | None:
    """Do what `wiggles run` does, quietly, and return the report's path if there is one."""
    from pipeline.campaign.running import Watcher, run_campaign

    return run_campaign(as_config(config), RunFolder.at(directory), until, Watcher())


def amplitude_correction(
    directory: str | Path, case: Case, observation: str | None
) -> AmplitudeCorrection:
    """The c(k) of one of an observation's models."""
    folder = RunFolder.at(directory)
    corrections = amplitude_corrections(folder, load_manifest(folder).observation(observation))
    if (correction := corrections[case]) is None:
        raise WigglesError("the run has no amplitude correction, which needs validation boxes")
    return correction


def restore(
    observed: np.ndarray | xr.DataArray | Paths,
    directory: str | Path,
    noisy: bool | None = None,
    observation: str | None = None,
    *,
    mask: bool = False,
    psf: Paths | None = None,
    noise: float | None = None,
    dish_diameter: float | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> xr.DataArray:
    """Restore a masked (x, y, z) cube with a run's model for data without or with noise.

    Its sides may be of any even lengths, but it must have the model's cell size and redshift, and
    its mask unless `mask` asks for that to be applied first. It is in mK unless its `units` say
    otherwise. If `noisy` is not given, only a cube named `observed_noisy` is taken to have noise.

    A wide model adds what it inferred to the attributes, under the names of the prior's settings.

    With `psf`, `observed` names an imager's dirty FITS files instead, and the run must have a
    mosaic. The `noise` of one channel, in Jy/beam, is measured unless it is given. `out` is a FITS
    file to write, with a summary beside it.
    """
    if psf is not None:
        from pipeline.api.imaging import Images, restore_images

        images = Images(as_paths(observed), as_paths(psf), noise, dish_diameter)
        target = None if out is None else as_path(out)
        restored = restore_images(
            images, directory, observation, target, overwrite, lambda *_: None
        )
        if restored.cautions:
            warnings.warn(restored.cautions, stacklevel=2)
        return restored
    if isinstance(observed, str | Path) or (noise, dish_diameter, out) != (None, None, None):
        raise WigglesError(
            "file names, noise, dish_diameter and out are for dirty images, which need psf too; "
            "read any other cube with pipeline.open_cube"
        )
    return _restore_cube(observed, directory, noisy, observation, mask)


def _restore_cube(
    observed: object, directory: str | Path, noisy: bool | None, observation: str | None, mask: bool
) -> xr.DataArray:
    from pipeline.learning.restoration import infer_and_restore

    expect(noisy, bool | np.bool | None, "noisy", "True or False")
    folder, given = RunFolder.at(directory), in_millikelvin(as_cube(observed, "the cube"))
    seen_by = load_manifest(folder).observation(observation)
    config, redshift = seen_by.config, seen_by.config.box.redshift
    check_geometry("the cube", given.attrs.get("fits_header"), config)
    check_redshift("the cube", given.attrs.get("redshift"), redshift)
    cell_size = grid_of(given).cell_size if "x" in given.coords else None

    case = Case.of(given.name == Case.NOISY.variable("observed") if noisy is None else noisy)
    model = Model(folder, seen_by, case).load()
    telescope, cube, coverage = model.telescope, given.values, None
    check_cells(telescope, cube, cell_size)
    if model.is_for_mosaic:
        telescope = cast(Mosaic, TelescopeTable(folder, seen_by).load())
        cube, coverage = checked_survey_cube(
            telescope, cube, mask, case is Case.NOISY, model.mean_tb
        )
    else:
        cube = checked_cube(telescope, cube, mask, model.mean_tb)
    if noisy is None and case is Case.NOISE_FREE and is_evidently_noisy(telescope, cube):
        raise WigglesError(
            "the cube holds thermal noise: choose the model for that with noisy=True or --noisy, "
            "or insist on the other with noisy=False or --noise-free"
        )
    name = case.variable("restored")
    attributes = ATTRIBUTES[name] | {"redshift": redshift, "observation": seen_by.name}
    restored, hydrogen = infer_and_restore(model, cube, coverage, config.training.restoring_device)
    for table in ImprintTable.if_any(folder, seen_by) if case is Case.NOISY else []:
        imprint = table.load_or_compute()
        has_even_noise = mask if coverage else imprint.is_evidently_absent(telescope, cube)
        if not has_even_noise:
            imprint.subtract(telescope, restored)
    if hydrogen:
        for setting, estimate in hydrogen.estimates().items():
            attributes |= {setting: estimate["value"], f"{setting}_error": estimate["error"]}
    return xr.DataArray(
        restored,
        given.coords if cell_size else telescope.grid(cube.shape).coordinates(),
        DIMENSIONS,
        name,
        attributes,
    )
