"""The pointings must leave no lattice on the maps, nor foregrounds pass for hydrogen."""

import numpy as np
import pytest

import pipeline
from pipeline.config.cases import Case
from pipeline.instrument.coverage import Coverage
from pipeline.instrument.imprint import Imprint, subtract_if_evident
from pipeline.instrument.planning import plan_telescope
from pipeline.learning.restoration import restore


@pytest.fixture(scope="module")
def shallow_run(tmp_path_factory, tiny_config, run_here):
    settings = {"box.particles": 64, "box.size": 128, "realizations.test": 1, "noise.hours": 5}
    return run_here(tiny_config(**settings), tmp_path_factory.mktemp("shallow"))


def lattice_excess(errors):
    """The power at the pointings' wavenumber, over that of the modes beside it."""
    power = np.mean(np.abs(np.fft.fft2(np.mean(errors, axis=3))) ** 2, axis=0)
    return np.mean([power[0, 4], power[4, 0]]) / np.mean([power[[1, -1], 4], power[4, [1, -1]]])


@pytest.mark.parametrize(("model", "channels"), [("ideal", 256), ("mosaic", 64)])
def test_the_lattice_of_a_restorer_that_reads_the_strength_is_removed(model, channels):
    telescope = plan_telescope(pipeline.load_config("demo", {"telescope.model": model}))
    noise = [telescope.filter(telescope.noise((128, 128, channels), seed)) for seed in range(24)]
    imprint = Imprint.of(telescope, [(cube, cube**2, 0 * cube) for cube in noise[:8]])
    errors = [cube**2 for cube in noise[8:]]
    before = lattice_excess(errors)
    for error in errors:
        imprint.subtract(telescope, error)
    assert lattice_excess(errors) < 1.5 < 5 < before

    even = telescope.filter(np.random.default_rng(0).normal(0, 0.5, noise[0].shape))
    assert imprint.is_evidently_absent(telescope, even)
    assert not any(imprint.is_evidently_absent(telescope, cube) for cube in noise[8:])


def test_a_restorer_that_restores_nothing_is_given_no_lattice(telescope):
    observed, truth = np.random.default_rng(0).standard_normal((2, 64, 64, 32))
    assert not Imprint.of(telescope, [(observed, 0 * truth, truth)]).response.any()


def test_a_run_and_restore_both_subtract_it(shallow_run, stored_model):
    box = pipeline.open(shallow_run, "wiggle").isel(realization=0).load()
    raw = restore(stored_model(shallow_run, Case.NOISY), box.observed_noisy.values)
    pattern = raw - box.restored_noisy.values
    assert pattern.std() > 1e-3
    np.testing.assert_allclose(pattern[:32], pattern[32:], atol=1e-4)
    own = pipeline.restore(box.observed_noisy.values, shallow_run, noisy=True)
    np.testing.assert_allclose(own, box.restored_noisy, atol=1e-3)


def test_without_mocks_only_an_evident_pattern_is_subtracted():
    sky = np.random.default_rng(0).standard_normal((32, 32, 64)).astype("f4")
    ripple = 0.2 * np.cos(np.arange(32) * np.pi / 8)[:, None, None] * np.ones_like(sky)
    coverage = Coverage(None, None, None, np.ones_like(sky), 1 + ripple, 1.0, 1.0)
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
