import json
from dataclasses import asdict

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from pipeline.analysis.amplitude import AmplitudeCorrection, fit_correction
from pipeline.errors import WigglesError

pytestmark = pytest.mark.filterwarnings("error")


def transfer(k):
    """A noisy restoration's T, which steps up where observed modes begin."""
    below = np.interp(
        k, [0.025, 0.06, 0.1, 0.16, 0.25, 0.3], [0.974, 0.94, 0.903, 0.837, 0.753, 0.71]
    )
    return np.where(k < 0.3, below, 0.9 - 0.1 * k)


def spectra(size, boxes, transfer, seed=None):
    """True and restored power. A seed adds the scatter of r = T, which least squares gives."""
    fundamental = 2 * np.pi / size
    number = np.arange(1, size // 4)
    k, modes = fundamental * number, np.rint(4 * np.pi * number**2 + 5)
    coords = {"k_low": k - fundamental / 2, "k_high": k + fundamental / 2, "modes": modes}
    coords = {"k": k} | {name: ("k", values) for name, values in coords.items()}
    true = np.ones((boxes, len(k))) / k
    restored = true * transfer(k) ** 2
    if seed is not None:
        error = 2 * np.sqrt(2 * (1 - transfer(k) ** 2) / modes)
        restored *= np.exp(error * np.random.default_rng(seed).standard_normal(true.shape))
    return [xr.Dataset({"power": (("realization", "k"), p)}, coords) for p in (true, restored)]


@pytest.mark.parametrize(("size", "boxes"), [(256, 4), (512, 2), (1024, 10)])
def test_calibrated_transfer_is_within_three_percent(size, boxes):
    k = np.r_[np.linspace(0.025, 0.2, 50), np.linspace(0.3, 1.5, 50)]
    worst = [
        np.abs(
            fit_correction(*spectra(size, boxes, transfer, seed), 0.3)(k) * transfer(k) - 1
        ).max()
        for seed in range(20)
    ]
    assert np.quantile(worst, 0.75) < 0.03


def test_a_transfer_that_levels_off_at_the_longest_waves_is_followed():
    def levelling(k):
        """As under the paper's noise."""
        return np.interp(k, [0.08, 0.15, 0.2, 0.3], [0.855, 0.76, 0.7, 0.635])

    k = np.linspace(0.03, 0.2, 50)
    correction = fit_correction(*spectra(1024, 2, levelling), 0.3)
    np.testing.assert_allclose(correction(k) * levelling(k), 1, atol=0.03)


@given(k_min=st.floats(0.1, 0.4), phase=st.floats(0, 6.3))
def test_correction_cannot_follow_wiggles(k_min, phase):
    def wiggles(k):
        return 0.03 * np.sin(101 * k + phase)

    correction = fit_correction(*spectra(1024, 2, lambda k: np.exp(-wiggles(k))), k_min)
    k = np.linspace(0.02, 0.3, 200)
    assert abs(np.log(correction(k)) @ wiggles(k) / (wiggles(k) @ wiggles(k))) < 0.2


def test_correction_survives_json_and_filters_any_cube():
    correction = fit_correction(*spectra(256, 2, transfer, seed=1), 0.3)
    assert AmplitudeCorrection.from_dict(json.loads(json.dumps(asdict(correction)))) == correction
    factors = correction(np.array([[0, 0.006], [2, 50]], np.float32))
    np.testing.assert_array_equal(factors[:, 0], factors[:, 1])


@pytest.mark.parametrize(("size", "k_min"), [(16, 0.3), (64, 0.3), (64, 0.0), (64, 9.0)])
def test_sides_with_few_shells_or_none(size, k_min):
    true, restored = spectra(size, 1, lambda k: np.full_like(k, 0.8))
    inside = true.k.values[(true.k_high <= k_min) | (true.k_low >= k_min)]
    np.testing.assert_allclose(fit_correction(true, restored, k_min)(inside), 1.25)


def test_empty_restoration_is_left_alone():
    correction = fit_correction(*spectra(64, 1, np.zeros_like), 0.3)
    np.testing.assert_array_equal(correction(np.array([0.1, 1.0])), 1)


def test_spectra_of_different_boxes_are_refused():
    true, restored = spectra(64, 3, transfer)
    with pytest.raises(WigglesError, match="realization"):
        fit_correction(true, restored.isel(realization=[0, 1]), 0.3)
