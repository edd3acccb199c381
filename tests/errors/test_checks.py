"""The checks of errors, on Gaussian fields whose posterior is known exactly."""

import numpy as np
import pytest

from pipeline.analysis.error_tests import measure_errors
from pipeline.analysis.validation.check import FAIL, PASS
from pipeline.analysis.validation.errors import check_errors, check_refusals
from pipeline.mesh.grid import Grid

GRID = Grid((32,) * 3, 8.0)
FLAGGED = np.arange(32) % 16 == 0
AMPLITUDE_ERROR = 0.06


def verdicts(scatter=1.0, amplitude=AMPLITUDE_ERROR, follows_density=True):
    """Of samples with these errors, where the truth's are 1 and AMPLITUDE_ERROR."""
    random, boxes = np.random.default_rng(0), []
    for _ in range(40):
        restored = 2 * random.standard_normal(GRID.shape, np.float32)
        restored += 6 * np.cos(2 * np.pi * np.arange(32) / 32, dtype=np.float32)[:, None, None]
        pattern = 1 + 0.7 * np.cos(2 * np.pi * np.arange(32) / 32)[:, None, None]

        def draw(scatter, amplitude, pattern, restored=restored):
            noise = scatter * pattern * random.standard_normal(GRID.shape)
            return np.float32(restored * (1 + amplitude * random.normal() / 4) + noise)

        assumed = pattern if follows_density else np.sqrt(np.mean(pattern**2))
        samples = (draw(scatter, amplitude, assumed) for _ in range(8))
        truth = draw(1, AMPLITUDE_ERROR, pattern)
        boxes.append(measure_errors(GRID, truth, restored, samples, FLAGGED))
    return {check.name: check.verdict for check in check_errors(boxes, are_typical=True)}


def failed(found, words):
    return [verdict == FAIL for name, verdict in found.items() if words in name]


def test_the_exact_posterior_passes():
    found = verdicts()
    assert len(found) == 7 and FAIL not in found.values()
    assert list(found.values()).count(PASS) >= 5


def test_halved_variances_fail():
    found = verdicts(scatter=0.5**0.5, amplitude=AMPLITUDE_ERROR * 0.5**0.5)
    for words in ("68% interval", "95% interval", "each fifth", "beside flagged", "the modes"):
        assert failed(found, words) == [True]


def test_a_known_amplitude_fails():
    assert failed(verdicts(amplitude=0), "a box's power") == [True]


def test_errors_that_ignore_the_density_fail():
    assert failed(verdicts(follows_density=False), "each fifth") == [True]


@pytest.mark.parametrize(("refused", "verdict"), [(0, PASS), (40, PASS), (90, FAIL)])
def test_refusals_are_judged_against_one_in_twenty(refused, verdict):
    assert check_refusals(np.arange(1000) < refused).verdict == verdict
