"""Bringing in other programs' data, and writing for them."""

from collections.abc import Callable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pipeline.api import exporting, importing
from pipeline.api.arguments import ConfigLike, Paths, as_config, as_paths, as_seed, expect
from pipeline.api.cube_geometry import check_cell_size
from pipeline.config.root import seeds_of
from pipeline.config.suites import WIGGLE
from pipeline.cosmology.power import CLASS_RANGE
from pipeline.errors import WigglesError
from pipeline.formats.cube_files import read_cube
from pipeline.mesh.grid import DIMENSIONS, Grid
from pipeline.store.paths import RunFolder, as_path

FIRST_TEST_SEED = seeds_of("test", 1)[0]


def import_suite(
    files: Paths,
    directory: str | Path,
    suite: str,
    *,
    config: ConfigLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    halos: Paths = (),
    dataset: str | None = None,
    length_unit: str | None = None,
    mean_tb: float | None = None,
) -> list[int]:
    """Do what `wiggles import` does, quietly, and return the seeds that the files were given."""
    sources = importing.Sources(as_paths(files), as_paths(halos), dataset, length_unit, mean_tb)
    run = RunFolder.at(directory)
    settings, changes = None if config is None else as_config(config), overrides or {}
    expect(mean_tb, Real | None, "mean_tb", "a number")
    for name, value in (("dataset", dataset), ("length_unit", length_unit)):
        expect(value, str | None, name, "a name")
    expect(suite, str, "suite", "a name")
    expect(changes, Mapping, "overrides", "a dict")
    return importing.import_suite(run, suite, sources, settings, changes, lambda line: None)


def export(
    directory: str | Path,
    file: str | Path,
    seed: int = FIRST_TEST_SEED,
    what: str = "delta_tb",
    *,
    suite: str = WIGGLE,
    observation: str | None = None,
    samples: int = 0,
    overwrite: bool = False,
) -> list[Path]:
    """Do what `wiggles export` does, and return the files."""
    run, target = RunFolder.at(directory), as_path(file)
    expect(what, str, "what", "a name")
    return exporting.export(
        run, target, what, as_seed(seed), suite, observation, overwrite, samples
    )


def open_cube(
    file: str | Path, dataset: str | None = None, *, cell_size: float | None = None
) -> xr.DataArray:
    """An npy, HDF5, FITS or bigfile cube in mK, with coordinates if its cell size is known.

    `cell_size`, in Mpc/h, is for files that do not record it. The attributes are `units`, which is
    "1" if the file says so or is nbodykit's 1 + δ, and whichever of `redshift` and `fits_header`
    the file gives.
    """
    expect(dataset, str | None, "dataset", "the name of a cube in the file")
    expect(cell_size, int | float | np.integer | np.floating | None, "cell_size", "a number")
    if cell_size is not None and (isinstance(cell_size, bool) or not 0 < cell_size < np.inf):
        raise WigglesError(f"cell_size should be a positive length in Mpc/h, not {cell_size}")
    cube = read_cube(as_path(file), dataset)
    if cell_size and cube.cell_size and not np.isclose(cell_size, cube.cell_size, rtol=1e-3):
        raise WigglesError(f"{file} has cells of {cube.cell_size:g} Mpc/h, not {cell_size:g}")
    attrs = {
        "units": cube.units or "mK",
        "redshift": cube.redshift,
        "fits_header": cube.fits_header,
    }
    known = {name: value for name, value in attrs.items() if value is not None}
    labelled = xr.DataArray(cube.values, dims=DIMENSIONS, name=cube.name, attrs=known)
    if step := cube.cell_size or cell_size:
        if cube.fits_header:
            check_cell_size(file, cube.fits_header, step)
        labelled.coords.update(Grid(labelled.shape, step).coordinates())
    return labelled


def save_power_table(
    power: Callable[[np.ndarray], np.ndarray], file: str | Path, *, overwrite: bool = False
) -> Path:
    """Write a linear P(k) at z = 0, a function of k in h/Mpc, for `cosmology.power_table`."""
    expect(power, Callable, "power", "a function of k")
    k = np.geomspace(CLASS_RANGE[0], 10, 2000)
    if np.shape(values := power(k)) != k.shape:
        raise WigglesError("power should give one number for each k in an array")
    with exporting.writing(as_path(file), overwrite) as (draft, written):
        np.savetxt(draft, np.column_stack([k, values]), header="k [h/Mpc]  P [(Mpc/h)^3]")
    return written[0]
