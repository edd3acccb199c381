"""The pointings must leave no lattice on the maps, nor foregrounds pass for hydrogen."""

import numpy as np
import pytest

import pipeline
from pipeline.config.cases import Case
from pipeline.instrument.coverage import Coverage
from pipeline.instrument.imprint import subtract_if_evident
from pipeline.learning.restoration import restore

SHALLOW = {"noise.hours": 5, "noise.array": "aa*", "training.model": "positivity"}


@pytest.fixture(scope="module")
def shallow_run(tmp_path_factory, tiny_config, run_here):
    boxes = {"box.particles": 64, "box.size": 128, "realizations.train": 4, "realizations.test": 4}
    return run_here(tiny_config(**SHALLOW | boxes), tmp_path_factory.mktemp("shallow"))


def lattice_excess(errors):
    """The power of the pointings' first two harmonics, over that of the modes beside them."""
    power = np.mean(np.abs(np.fft.fft2(np.mean(errors, axis=3))) ** 2, axis=0)
    return np.mean([power[0, [2, 4]], power[[2, 4], 0]]) / power[1:5:2, 1:5:2].mean()


def test_the_stored_maps_lack_the_lattice_that_the_model_prints(shallow_run, stored_model):
    boxes, model = pipeline.open(shallow_run, "wiggle"), stored_model(shallow_run, Case.NOISY)
    raw = np.array([restore(model, cube) for cube in boxes.observed_noisy.values])
    assert lattice_excess(raw - boxes.delta_tb.values) > 10
    assert lattice_excess((boxes.restored_noisy - boxes.delta_tb).values) < 2.5


def test_a_cube_with_even_noise_gets_no_lattice_from_the_correction(shallow_run, stored_model):
    box, model = (
        pipeline.open(shallow_run, "wiggle").isel(realization=0),
        stored_model(shallow_run, Case.NOISY),
    )
    own = pipeline.restore(box.observed_noisy.values, shallow_run, noisy=True)
    np.testing.assert_allclose(own, box.restored_noisy, atol=1e-3)
    noise = np.random.default_rng(0).normal(0, box.noise.std().item(), own.shape)
    even = model.telescope.filter(box.delta_tb.values + noise)
    np.testing.assert_allclose(
        pipeline.restore(even, shallow_run, noisy=True), restore(model, even), atol=1e-3
    )


def test_without_mocks_only_an_evident_pattern_is_subtracted():
    sky = np.random.default_rng(0).standard_normal((32, 32, 64)).astype("f4")
    ripple = 0.2 * np.cos(np.arange(32) * np.pi / 8)[:, None, None] * np.ones_like(sky)
    coverage = Coverage(None, None, None, np.ones_like(sky), 1 + ripple, 1.0)
    for restored, error in ((sky.copy(), 0), (sky + ripple, 0.02)):
        subtract_if_evident(coverage, restored)
        assert np.abs(restored - sky).max() <= error


def test_the_mask_refuses_foregrounds_but_not_loud_noise(shallow_run):
    box = pipeline.open(shallow_run, "wiggle").isel(realization=0).load()
    smooth = (
        np.random.default_rng(0).standard_normal((64, 64, 1)) * (box.frequency.values / 710) ** -2.7
    )
    for millikelvins in (100, 1e4):
        with pytest.raises(pipeline.WigglesError, match="looks like foregrounds"):
            pipeline.restore(box.delta_tb + millikelvins * smooth, shallow_run, False, mask=True)
    restored = pipeline.restore(box.delta_tb + box.noise, shallow_run, True, mask=True)
    np.testing.assert_allclose(restored, box.restored_noisy, atol=1e-2)
