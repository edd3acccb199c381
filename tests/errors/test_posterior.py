"""The errors and samples of restored maps."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from astropy.io import fits
from astropy.wcs import WCS

import pipeline
from pipeline.analysis.error_tests import measure_errors
from pipeline.analysis.validation.check import FAIL
from pipeline.analysis.validation.errors import check_errors
from pipeline.api.posteriors import posterior_of
from pipeline.instrument.planning import plan_telescope
from pipeline.learning.fitting import fit_errors
from pipeline.learning.posterior import Posterior
from pipeline.learning.restored_map import RestoredMap
from pipeline.learning.trials import Trials


def test_the_fit_finds_a_known_gain_and_error():
    """The truth is 0.7 of the map, with white errors whose rms follows the map."""
    random, shape = np.random.default_rng(0), (32,) * 3
    coverage = plan_telescope(pipeline.load_config()).coverage(shape)

    def mock():
        cube, white = random.standard_normal((2, *shape), np.float32)
        rms = 0.5 * np.exp(0.3 * cube)
        return RestoredMap(cube, coverage, 1.0, np.zeros(0)), 0.7 * cube + rms * white, rms

    nothing = [np.zeros(0)] * 3
    trials = [Trials.of(*mock()[:2], *nothing, random) for _ in range(32)]
    restored, _, rms = mock()
    posterior = Posterior(fit_errors(Trials.joined(trials)), restored)
    samples = np.array([posterior.sample(seed) for seed in range(100)])
    gain = np.vdot(samples.mean(axis=0), restored.cube) / np.vdot(restored.cube, restored.cube)
    assert gain == pytest.approx(0.7, abs=0.02)
    assert samples.var(axis=0).mean() == pytest.approx(np.mean(rms**2), 0.06)
    assert np.corrcoef(samples.std(axis=0).ravel(), rms.ravel())[0, 1] > 0.8


@pytest.fixture(scope="module")
def failures(drawn, observed):
    """The checks that the model that ships fails, once its posteriors have been changed."""
    posteriors = [posterior_of(pipeline.restore(one, "default", force=True)) for one in observed]

    def failed(samples_of):
        boxes = []
        for truth, posterior in zip(drawn.values, posteriors, strict=True):
            cube, delay = posterior.restored.cube, posterior.restored.coverage.delay
            samples = samples_of(posterior)
            boxes.append(measure_errors(delay.grid, truth, cube, samples, delay.flagged))
        return " ".join(one.name for one in check_errors(boxes, True) if one.verdict == FAIL)

    return failed


def test_the_shipped_models_errors_hold(failures):
    assert failures(lambda posterior: map(posterior.sample, range(10))) == ""


def test_halving_its_variances_is_caught(failures):
    def halved(posterior):
        samples = np.array([posterior.sample(seed) for seed in range(10)])
        return samples.mean(axis=0) + (samples - samples.mean(axis=0)) / np.float32(2**0.5)

    assert "68% interval" in failures(halved)


def test_ignoring_the_hydrogens_uncertainty_is_caught(failures):
    def certain(posterior):
        usual, rms = posterior._misses
        vars(posterior := replace(posterior))["_misses"] = usual, 0 * rms
        return map(posterior.sample, range(10))

    assert "a box's power" in failures(certain)


def test_the_error_is_the_samples_distance_from_the_map(restored):
    distance = ((restored.wiggles.samples(150) - restored) ** 2).mean("sample") ** 0.5
    ratio = (distance / restored.wiggles.error()).values
    assert ratio.mean() == pytest.approx(1, abs=0.04) and ratio.std() < 0.09


def test_flagged_channels_and_dense_cells_have_larger_errors(observed, restored):
    error, flagged = restored.wiggles.error().values, (observed[0] == 0).all(("x", "y")).values
    assert error[..., flagged].mean() > 1.15 * error[..., ~flagged].mean()
    dense = restored.values > np.quantile(restored, 0.95)
    assert error[dense].mean() > 1.5 * error[~dense].mean()


def test_samples_are_lazy_follow_their_seeds_and_serve_any_statistic(restored):
    samples = restored.wiggles.samples(3)
    assert samples.chunks and samples.dims == ("sample", "x", "y", "z")
    np.testing.assert_array_equal(restored.wiggles.samples([2, 7])[0], samples[2])
    assert (samples[0] != samples[1]).any()
    assert (samples.wiggles.power().power.std("sample") > 0).all()


def test_a_selection_has_the_samples_of_its_own_cells(restored):
    chosen = {"x": slice(None, 8, -1), "z": 5}
    found = restored.isel(chosen).transpose().wiggles.samples(2)
    xr.testing.assert_equal(
        found, restored.wiggles.samples(2).isel(chosen).transpose("sample", "y", "x")
    )


def test_a_changed_map_has_no_errors(restored, tiny_run):
    stored = pipeline.open(tiny_run, "wiggle").restored
    joined = xr.concat([restored, 2 * restored], "field")[1]
    moved = restored.assign_coords(x=restored.x + 1)
    for changed in (
        2 * restored,
        joined,
        moved,
        restored.roll(z=1),
        stored.wiggles.correct_amplitude(tiny_run),
    ):
        with pytest.raises(pipeline.WigglesError, match="needs a restored array"):
            changed.wiggles.error().compute()
    for seeds in (0, [], 10**9, "many"):
        with pytest.raises(pipeline.WigglesError):
            restored.wiggles.samples(seeds)


def test_a_restored_map_can_still_be_saved(restored, tmp_path):
    restored.to_dataset().to_zarr(tmp_path / "map.zarr", consolidated=False)
    assert xr.open_zarr(tmp_path / "map.zarr", consolidated=False).restored_noisy.doubts == ""


def test_two_maps_do_not_share_their_chance(observed):
    maps = [posterior_of(pipeline.restore(one, "default", force=True)) for one in observed[:2]]
    one, other = (posterior.centre_and_scatter(0)[1].ravel() for posterior in maps)
    assert abs(np.corrcoef(one, other)[0, 1]) < 0.05


def test_a_run_has_the_errors_that_restoring_its_cubes_gives(tiny_run):
    ds = pipeline.open(tiny_run, "wiggle")
    again = pipeline.restore(ds.observed_noisy[1], tiny_run)
    np.testing.assert_allclose(again.wiggles.error(), ds.restored_error[1], 1e-3)
    np.testing.assert_allclose(ds.restored_noisy.wiggles.error(), ds.restored_error, 1e-5)
    assert ds.restored_noisy.wiggles.samples(2).dims == ("sample", "realization", "x", "y", "z")
    actual = (ds.restored_noisy - ds.delta_tb).std().compute()
    assert float(np.sqrt((ds.restored_error**2).mean()) / actual) == pytest.approx(1, abs=0.15)
    assert pipeline.open(tiny_run).restored_error[0].isnull().all()


def test_exported_fits_files_hold_the_errors_and_samples(tiny_run, wiggles, tmp_path):
    out, box = tmp_path / "map.fits", pipeline.open(tiny_run, "wiggle").isel(realization=0)
    done = wiggles("export", tiny_run, "--what", "restored_noisy", "--samples", 2, "--out", out)
    assert done.returncode == 0, done.stderr
    with fits.open(out, checksum=True) as file:
        file.verify("exception")
        assert WCS(file["ERROR"].header).wcs.compare(WCS(file[0].header).wcs, cmp=1)
        np.testing.assert_allclose(
            file["SAMPLE", 2].data.T, box.restored_noisy.wiggles.samples([1])[0], atol=1e-5
        )
        assert file[0].header["TRUSTED"] is True
    np.testing.assert_allclose(pipeline.open_cube(out), box.restored_noisy)
    np.testing.assert_allclose(pipeline.open_cube(out, "error"), box.restored_error, 1e-5)
    for what, name, message in (
        ("delta_tb", "a.fits", "have samples"),
        ("restored", "a.npy", ".fits"),
    ):
        with pytest.raises(pipeline.WigglesError, match=message):
            pipeline.export(tiny_run, tmp_path / name, what=what, samples=1)
