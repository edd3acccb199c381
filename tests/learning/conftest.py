import numpy as np
import pytest

import pipeline
from pipeline.instrument.planning import plan_telescope
from pipeline.numerics.threads import use_threads
from pipeline.tasks.training_boxes import StoredBox

TRAINED = {
    "box.particles": 64,
    "box.size": 128,
    "realizations.test": 1,
    "training.steps": 300,
    "training.rounds": 6,
    "training.crop": 32,
}


@pytest.fixture(autouse=True)
def one_thread():
    """torch's threads spin while they wait, which crawls on a busy machine."""
    with use_threads(1):
        yield


@pytest.fixture(scope="session")
def telescope():
    return plan_telescope(pipeline.load_config())


@pytest.fixture(scope="session")
def boxes(tiny_run, true_box):
    return [StoredBox(true_box(tiny_run, seed)) for seed in (1, 2, 3)]


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory, tiny_config, run_here):
    """Small, but trained well enough to restore something."""
    return run_here(tiny_config(**TRAINED), tmp_path_factory.mktemp("trained"))


@pytest.fixture(scope="session")
def wide_run(tmp_path_factory, tiny_config, run_here):
    """The same with a wide model, and with more test seeds, which are drawn from the prior too."""
    wide = {"training.prior": "wide", "training.mocks": 96, "realizations.train": 6}
    wide |= {"realizations.test": 6, "suites.drawn.from_prior": True}
    return run_here(tiny_config(**TRAINED | wide), tmp_path_factory.mktemp("wide"), report=True)


@pytest.fixture(scope="session")
def correlation():
    """r between two cubes of 2 Mpc/h cells, over all their modes below k = 0.3."""

    def measure(one, other):
        k = 2 * np.pi * np.fft.fftfreq(len(one), 2.0)
        square = k[:, None, None] ** 2 + k[:, None] ** 2 + k**2
        a, b = (
            np.fft.fftn(np.asarray(cube))[(square > 0) & (square < 0.09)] for cube in (one, other)
        )
        return np.vdot(a, b).real / np.linalg.norm(a) / np.linalg.norm(b)

    return measure
