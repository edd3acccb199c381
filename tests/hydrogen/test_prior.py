import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pipeline
from pipeline.config.loading import parse_override
from pipeline.config.prior import Prior
from pipeline.hydrogen.halo_model import HaloHydrogen
from pipeline.hydrogen.prior import draw_point, values_at
from pipeline.store.paths import RunFolder
from pipeline.tasks.calibration import CalibrationTable

MASSES = np.geomspace(1e10, 1e15, 37)


def test_draws_fill_the_documented_ranges_evenly_and_independently():
    draws = np.array([list(values_at(Prior(), draw_point(n)).values()) for n in range(3000)])
    ranges = [(0.5, 2), (1 / 3, 3), (-0.2, 0.2), (0, 2), (0, 0.4), (0, 0.3)]
    for index, (values, (low, high)) in enumerate(zip(draws.T, ranges, strict=True)):
        even = stats.loguniform(low, high) if index < 2 else stats.uniform(low, high - low)
        assert stats.kstest(values, even.cdf).pvalue > 1e-3
    assert np.abs(np.corrcoef(draws.T) - np.eye(6)).max() < 0.07


@pytest.fixture(scope="module")
def variations(tiny_run):
    return CalibrationTable(RunFolder.at(tiny_run), pipeline.open_config(tiny_run)).variations()


@given(st.lists(st.floats(-1, 1), min_size=6, max_size=6))
def test_a_point_is_the_hydrogen_that_its_values_would_set(variations, point):
    values = values_at(Prior(), point)
    config, _ = variations.at(point)
    changes = {"alpha": 0.53 + values["slope_shift"], "m_min": 6e11 * values["m_min_factor"]}
    usual = variations.config.hydrogen
    drawn, by_hand, fiducial = (
        HaloHydrogen.at(1, one)
        for one in (config.hydrogen, usual.model_copy(update=changes), usual)
    )
    ratio = drawn(MASSES) / by_hand(MASSES)
    np.testing.assert_allclose(ratio, ratio.mean(), 2e-3)
    omega, usual_omega = (x.omega_and_bias(variations.mass_function)[0] for x in (drawn, fiducial))
    assert omega / usual_omega == pytest.approx(values["omega_hi_factor"], 1e-3)


def test_a_suite_and_its_twins_share_each_seeds_draw(tmp_path, tiny_config, run_here):
    counts = {"realizations.train": 0, "realizations.validation": 0, "realizations.test": 4}
    only_omega = {"m_min_factor": [1, 1], "slope_shift": [0, 0], "line_width_scale": [1, 1]}
    only_omega |= {"scatter": [0, 0], "diffuse_fraction": [0, 0]}
    config = tiny_config(**counts, prior=only_omega, **{"suites.drawn.from_prior": True})
    run_here(config, tmp_path, "simulate")
    for name, usual in (("drawn", "wiggle"), ("drawn_nowiggle", "nowiggle")):
        drawn, fiducial = (pipeline.open(tmp_path, suite).delta_tb for suite in (name, usual))
        for seed in drawn.realization.values.tolist():
            factor = values_at(config.prior, draw_point(seed))["omega_hi_factor"]
            box, expected = drawn.sel(realization=seed), factor * fiducial.sel(realization=seed)
            np.testing.assert_allclose(box, expected, rtol=2e-3, atol=1e-3)
    with pytest.raises(pipeline.WigglesError, match=r"prior\.scatter was 0 to 0, not unset"):
        del only_omega["scatter"]
        run_here(tiny_config(prior=only_omega, **{"suites.drawn.from_prior": True}), tmp_path)


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["prior.scatter=[0.4, 0]"], r"prior.scatter.*\[low, high\]"),
        (["prior.scatter=0.3"], r"prior.scatter.*\[low, high\]"),
        (["prior.omega_hi_factor=[0, 2]"], "from 0.01 to 100"),
        (["training.prior=wide", "storage.matter=false"], "needs storage.matter"),
        (["training.prior=wide", "training.suite=mine"], "cannot train on a suite"),
    ],
)
def test_a_prior_that_cannot_work_is_refused(assignments, message):
    with pytest.raises(pipeline.WigglesError, match=message):
        pipeline.load_config("demo", dict(map(parse_override, assignments)))
