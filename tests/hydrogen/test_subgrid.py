import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pipeline.hydrogen.subgrid import DENSITY_NODES, HaloBins, sample_halos


def sample(density, means, shift=0.0, chunks=-1, scatter=0.0, seed=1, width=0.0):
    """Halos of unit HI mass, whose mean number in each bin is proportional to the density."""
    fields = {"density": density, "velocity": shift, "probe": density}
    cells = xr.Dataset(
        {
            name: (("x", "y", "z"), np.broadcast_to(value, density.shape).astype(np.float32))
            for name, value in fields.items()
        }
    )
    rates = np.outer(DENSITY_NODES / DENSITY_NODES[np.argmin(abs(DENSITY_NODES - 1))], means)
    rates[0] = 0
    bins = HaloBins(rates, np.ones(len(means)), scatter, np.full(len(means), width), shift=1)
    return sample_halos(cells.chunk(chunks) if chunks else cells, bins, seed)


@pytest.mark.parametrize("mean", [0.05, 3.0, 900.0])
def test_counts_are_poisson_and_independent(mean):
    counts = sample(np.ones((32, 32, 32)), [mean / 3, 2 * mean / 3]).hi_mass.values
    values = np.unique(counts)
    observed = np.searchsorted(np.sort(counts.ravel()), values, "right") / counts.size
    # Kolmogorov's bound at a significance of 0.1%.
    assert np.abs(observed - stats.poisson.cdf(values, mean)).max() < 1.95 / np.sqrt(counts.size)
    for axis in range(3):
        assert abs(np.corrcoef(counts.ravel(), np.roll(counts, 1, axis).ravel())[0, 1]) < 0.02


@given(st.fixed_dictionaries({axis: st.integers(4, 18) for axis in "xyz"}))
def test_the_chunks_change_nothing(chunks):
    density = np.random.default_rng(0).lognormal(size=(18, 18, 18))
    whole, cut = (
        sample(density, [2, 0.1], density - 1, how, 0.3, width=0.6) for how in (None, chunks)
    )
    np.testing.assert_array_equal(whole.hi_mass, cut.hi_mass)
    np.testing.assert_array_equal(whole["count"], cut["count"])


def test_a_slightly_denser_twin_only_gains_halos():
    density = np.random.default_rng(0).lognormal(size=(24, 24, 24))
    gain = sample(1.03 * density, [2, 1]).hi_mass - sample(density, [2, 1]).hi_mass
    assert gain.min() == 0
    assert gain.sum() == pytest.approx(0.09 * density.sum(), 0.1)


def test_hydrogen_moves_by_the_local_shift_through_the_box_edge():
    density = np.zeros((24, 24, 24))
    density[..., 1] = 1
    profile = sample(density, [50], shift=-2.25).hi_mass.sum(("x", "y"))
    np.testing.assert_allclose(profile[22:] / profile.sum(), [0.25, 0.75], atol=0.01)


@pytest.mark.parametrize("width", [0.1, 0.3, 1.0, 2.5])
def test_lines_spread_by_their_width_through_the_box_edge(width):
    density = np.zeros((24, 24, 32))
    density[..., 0] = 1
    profile = sample(density, [200], width=width).hi_mass.sum(("x", "y")).values
    # A Gaussian about a place that is even within one cell, integrated over each cell.
    distance = np.fft.fftfreq(32, 1 / 32)[:, None] - np.linspace(-0.5, 0.5, 1001)
    expected = stats.norm.cdf(distance + 0.5, 0, width) - stats.norm.cdf(distance - 0.5, 0, width)
    # The sampler knows only a few places within a cell, which the narrowest lines can tell.
    np.testing.assert_allclose(profile / profile.sum(), expected.mean(axis=1), atol=0.003)
    assert profile.sum() == pytest.approx(sample(density, [200]).hi_mass.values.sum(), 1e-5)


def test_scatter_keeps_the_mean():
    mass = sample(np.ones((48, 48, 48)), [4], scatter=0.3).hi_mass
    assert mass.mean() == pytest.approx(4, 0.01)
    assert mass.var() == pytest.approx(4 * np.exp((0.3 * np.log(10)) ** 2), 0.03)
