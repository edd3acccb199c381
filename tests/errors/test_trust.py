"""What the model that ships refuses, and what it says of the rest."""

import h5py
import numpy as np
import pytest
from astropy.io import fits

import pipeline
from pipeline.config.loading import with_overrides
from pipeline.hydrogen.prior import draw_point, values_at
from pipeline.instrument.planning import plan_telescope
from pipeline.instrument.spectrum import Spectrum


@pytest.fixture(scope="module")
def gaussian(drawn, survey):
    """The observed cube of a Gaussian field with a box's spectrum."""
    phases = np.fft.rfftn(np.random.default_rng(0).standard_normal(drawn[0].shape))
    values = np.fft.irfftn(abs(np.fft.rfftn(drawn[0])) * phases / abs(phases))
    return drawn[0].copy(data=values).wiggles.observe(survey, noisy=True)


def test_boxes_from_the_prior_pass_and_are_described_within_the_errors(observed, survey):
    found = [pipeline.restore(cube, "default", force=True) for cube in observed]
    assert sum(bool(one.doubts) for one in found) <= 1
    level = plan_telescope(survey).coverage(observed.shape[1:]).noise_level
    for name in ("noise_level", "omega_hi_factor", "line_width_scale"):
        true = [
            values_at(survey.prior, draw_point(int(one.realization))).get(name, level)
            for one in found
        ]
        pulls = [
            (one.attrs[name] - x) / one.attrs[f"{name}_error"]
            for one, x in zip(found, true, strict=True)
        ]
        assert 0.3 < np.sqrt(np.mean(np.square(pulls))) < 1.7, name


@pytest.mark.parametrize("model", ["ideal", "mosaic"])
@pytest.mark.parametrize("hours", [4, 400])
def test_the_noise_is_measured_whatever_the_hydrogen(drawn, survey, model, hours):
    changes = {"telescope.flagged_fraction": 0, "telescope.model": model, "noise.hours": hours}
    telescope = plan_telescope(with_overrides(survey, changes))
    coverage = telescope.coverage(drawn.shape[1:])
    for sky in drawn.values[:3]:
        level, error = Spectrum.of(telescope.observe(sky, 1), coverage).noise_level
        assert abs(level - coverage.noise_level) < 3 * error < 0.3 * level


def test_a_gaussian_field_is_refused_unless_forced(gaussian, wiggles, tmp_path):
    with pytest.raises(pipeline.WigglesError, match=r"Gaussian field.*--force"):
        pipeline.restore(gaussian, "default")
    assert "Gaussian field" in pipeline.restore(gaussian, "default", force=True).doubts

    np.save(tmp_path / "in.npy", gaussian)
    command = ("restore", "default", tmp_path / "in.npy", "--set", "box.redshift=1", "--out")
    refused = wiggles(*command, tmp_path / "map.fits")
    assert refused.returncode and not (tmp_path / "map.fits").exists()
    for name in ("map.fits", "map.h5"):
        assert "Gaussian field" in " ".join(
            wiggles(*command, tmp_path / name, "--force").stdout.split()
        )
    header = fits.getheader(tmp_path / "map.fits")
    assert header["TRUSTED"] is False and "would not hold" in "".join(header["COMMENT"])
    with h5py.File(tmp_path / "map.h5") as file:
        assert not file["restored_noisy"].attrs["trusted"]


@pytest.mark.parametrize("stated", [400 / 9, 400 * 9])
def test_a_noise_that_is_wrong_by_three_times_is_refused(observed, stated):
    with pytest.raises(pipeline.WigglesError, match="its noise is taken to be"):
        pipeline.restore(observed[0], "default", overrides={"noise": {"hours": stated}})


def test_ten_hours_are_refused_by_a_model_for_four_hundred(tiny_run):
    shallow = pipeline.open_config(tiny_run, {"noise.hours": 10})
    cube = pipeline.open(tiny_run, "wiggle").delta_tb[0].wiggles.observe(shallow, noisy=True)
    with pytest.raises(pipeline.WigglesError, match="its noise is taken to be"):
        pipeline.restore(cube, tiny_run)


def test_foregrounds_at_the_hydrogens_own_power_are_refused(drawn, observed, survey):
    truth, telescope = drawn[0], plan_telescope(survey)
    sky = np.random.default_rng(0).standard_normal((64, 64, 1))
    left = telescope.filter(sky * np.cos(0.8 * truth.z.values))
    spoilt = observed[0].values + left * telescope.filter(truth.values).std() / left.std()
    with pytest.raises(pipeline.WigglesError, match="foregrounds"):
        pipeline.restore(observed[0].copy(data=spoilt), "default")


def test_another_redshift_is_refused(drawn, survey):
    far = with_overrides(survey, {"box.redshift": 2})
    cube = drawn[0].assign_attrs(redshift=2).wiggles.observe(far, noisy=True)
    with pytest.raises(
        pipeline.WigglesError, match=r"z = 2\.00, and the model learnt none beyond 1\.5"
    ):
        pipeline.restore(cube, "default")
