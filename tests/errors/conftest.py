import pytest

import pipeline
from pipeline.numerics.threads import use_threads

SURVEY = {
    "box.particles": 64,
    "box.size": 128,
    "realizations": {"train": 0, "validation": 0, "test": 16},
    "suites.drawn.from_prior": True,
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
def drawn(tmp_path_factory, survey, run_here):
    """Boxes with wiggles and hydrogen from the prior, which the model that ships has never seen."""
    folder = run_here(survey, tmp_path_factory.mktemp("drawn"), "simulate")
    return pipeline.open(folder, "drawn").delta_tb.compute()


@pytest.fixture(scope="session")
def observed(drawn, survey):
    return drawn.wiggles.observe(survey, noisy=True)


@pytest.fixture(scope="session")
def restored(observed):
    return pipeline.restore(observed[0], "default")
