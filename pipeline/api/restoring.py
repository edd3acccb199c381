"""`pipeline.restore`: a user's cube or images, through any model."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pipeline.api.arguments import (
    ConfigLike,
    Paths,
    as_config,
    as_cube,
    as_paths,
    expect,
    in_millikelvin,
)
from pipeline.api.cubes import restore_cube
from pipeline.api.job import Job
from pipeline.api.models import open_models
from pipeline.errors import WigglesError
from pipeline.store.paths import as_path


def restore(
    observed: np.ndarray | xr.DataArray | Paths,
    directory: str | Path,
    noisy: bool | None = None,
    observation: str | None = None,
    *,
    mask: bool = False,
    force: bool = False,
    config: ConfigLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    psf: Paths | None = None,
    noise: float | None = None,
    dish_diameter: float | None = None,
    out: str | Path | None = None,
    samples: int = 0,
    overwrite: bool = False,
) -> xr.DataArray:
    """Restore a masked (x, y, z) cube. `directory` is a run's, a model's file, or "default".

    The cube's sides may be of any even lengths, but it must have the model's cell size, and its
    mask unless `mask` asks for that to be applied first. It is in mK unless its `units` say
    otherwise. `noisy` says whether it has noise, if its name does not. A mosaic's model can be told
    of another survey than its own, by a `config` or by `overrides` of its settings.

    What was inferred about the data is among the result's attributes, and its accessor gives its
    `error()` and `samples()`. Data for which those would not hold are refused. With `force` they
    are restored, and the attribute `doubts` gives the reason.

    With `psf`, `observed` names an imager's dirty FITS files instead. The `noise` of one channel,
    in Jy/beam, is measured unless it is given. `out` is a FITS file to write, with so many
    `samples`, and with a summary beside it.
    """
    for name, flag in (("noisy", noisy), ("force", force)):
        expect(flag, bool | np.bool | None, name, "True or False")
    described = None if config is None else as_config(config)
    job = Job(open_models(directory, observation), described, overrides or {}, bool(force))
    if psf is not None:
        from pipeline.api.imaging import Images, restore_images

        images = Images(as_paths(observed), as_paths(psf), noise, dish_diameter)
        target = None if out is None else as_path(out)
        restored = restore_images(images, job, target, samples, overwrite, lambda *_: None)
        if restored.cautions:
            warnings.warn(restored.cautions, stacklevel=2)
        return restored
    if isinstance(observed, str | Path) or (noise, dish_diameter, out) != (None,) * 3 or samples:
        raise WigglesError(
            "file names, noise, dish_diameter, out and samples are for dirty images, which need "
            "psf too; read any other cube with pipeline.open_cube"
        )
    return restore_cube(in_millikelvin(as_cube(observed, "the cube")), job, noisy, mask)
