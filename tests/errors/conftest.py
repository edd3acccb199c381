from itertools import cycle, product

import pytest
import xarray as xr

import pipeline
from pipeline.learning.samples import region_at
from pipeline.mesh.grid import Grid
from pipeline.numerics.threads import use_threads
from pipeline.tasks.training_boxes import RepaintedBox

SURVEY = {
    "realizations": {"train": 0, "validation": 0, "test": 1},
    "hydrogen.calibration_boxes": 2,
    "telescope.model": "mosaic",
    "telescope.flagged_fraction": 0.1,
}


@pytest.fixture(autouse=True)
def one_thread():
    with use_threads(1):
        yield


@pytest.fixture(scope="session")
def survey():
    return pipeline.load_config("demo", SURVEY)


@pytest.fixture(scope="session")
def drawn(tmp_path_factory, survey, run_here, true_box):
    """Fields cut from a box that the shipped model has never seen, each with its own hydrogen."""
    folder, shape = run_here(survey, tmp_path_factory.mktemp("drawn"), "simulate"), (64,) * 3
    paint = RepaintedBox(true_box(folder, 200_001), survey).read((slice(0, 128),) * 3)
    corners = zip(range(24), cycle(product((0, 64), repeat=3)), strict=False)
    cubes = [paint(region_at(corner, shape), seed).delta_tb for seed, corner in corners]
    coordinates = Grid(shape, 2).coordinates().assign(realization=range(len(cubes)))
    return xr.DataArray(cubes, coordinates, ("realization", *"xyz"), attrs={"redshift": 1.0})


@pytest.fixture(scope="session")
def observed(drawn, survey):
    return drawn.wiggles.observe(survey, noisy=True)


@pytest.fixture(scope="session")
def restored(observed):
    return pipeline.restore(observed[0], "default")
