import json
from dataclasses import asdict
from functools import cache

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from pipeline.analysis import bao
from pipeline.analysis.results import _template_fits
from pipeline.config.physics import Cosmology
from pipeline.cosmology.power import LinearSpectra
from pipeline.errors import WigglesError
from pipeline.mesh.fft import forward
from pipeline.mesh.grid import Grid
from pipeline.mesh.spectra import shell_power

pytestmark = pytest.mark.filterwarnings("error")

GROWTH, GROWTH_RATE, SHOT_NOISE = 0.608, 0.87, 100.0


class Universe:
    """Gaussian redshift-space boxes, drawn mode by mode with none of the fit's code."""

    def __init__(self, linear, size):
        self.linear = linear
        self.grid = Grid.cube(2 * round(size / 20 + 1), size)
        self.template = bao.Template(self.grid, linear, GROWTH_RATE)
        self.empty = shell_power(self.grid, forward(np.zeros(self.grid.shape, np.float32)))
        x, y, z = np.meshgrid(*[self.grid.mode_numbers(0)] * 3, sparse=True)
        labels, copies = np.unique((x * x + y * y + z * z) * 1000 + abs(z), return_counts=True)
        radius = np.sqrt(labels // 1000)
        keep = (radius > 0) & (radius < self.grid.cells // 2 - 0.5)
        radius, self.copies = radius[keep], copies[keep]
        self.k, self.mu2 = radius * 2 * np.pi / size, (labels[keep] % 1000 / radius) ** 2
        shell = np.round(radius).astype(int) - 1
        share = self.copies / self.empty.modes.values[shell]
        self.to_shells = scipy.sparse.csr_array((share, (shell, np.arange(len(shell)))))

    def oscillation(self, alpha):
        return np.interp(self.k / alpha, self.linear.k, self.linear.wiggle / self.linear.nowiggle)

    def power(self, alpha=1.0, amplitude=1.0, bias=1.4):
        damping = np.exp(-(self.k**2) * 4.5**2 * (1 + 2.5 * self.mu2) / 2)
        wiggles = 1 + amplitude * (self.oscillation(alpha) - 1) * damping
        kaiser = (bias + GROWTH_RATE * self.mu2) ** 2 / (1 + self.k**2 * self.mu2 * 2**2)
        smooth = GROWTH**2 * np.interp(self.k, self.linear.k, self.linear.nowiggle)
        return kaiser * smooth * (1 + 2 * self.k**2) * wiggles + SHOT_NOISE

    def chance(self, seed, boxes, stacked=1):
        """Power over its expectation, for each row a mean over `stacked` boxes."""
        independent = self.copies * stacked / 2
        return np.random.default_rng(seed).gamma(independent, 1 / independent, (boxes, len(self.k)))

    def spectra(self, power):
        mu2 = self.mu2
        weights = {
            "power": 1,
            "quadrupole": 5 * (3 * mu2 - 1) / 2,
            "hexadecapole": 9 * (35 * mu2**2 - 30 * mu2 + 3) / 8,
        }
        return xr.Dataset(
            {n: (("realization", "k"), power @ (self.to_shells * w).T) for n, w in weights.items()},
            self.empty.coords,
        )

    def expected(self, power, boxes=20):
        return self.spectra(power[None]).isel(realization=[0] * boxes)

    def stacks(self, power, count, boxes=20):
        """Sets of boxes with the scatter of a real stack. Each box holds its stack's mean."""
        for seed in range(count // 100):
            means = self.spectra(power * self.chance(seed, 100, stacked=boxes))
            yield from (means.isel(realization=np.full(boxes, row)) for row in range(100))

    def twins(self, pairs, seed=0, apart=0.03, transfer=1.0, **wiggles):
        """Twins that share their modes, but for a relative difference of `apart` in each."""
        shared = self.chance(seed, pairs) * transfer**2
        own = 1 + apart * (self.chance(seed + 1000, pairs) - 1)
        return bao.Twins(
            self.spectra(self.power(**wiggles) * shared * own),
            self.spectra(self.power(amplitude=0) * shared),
        )


@pytest.fixture(scope="module")
def universe(reference):
    k, power = np.loadtxt(reference / "planck18_linear_z0.txt", unpack=True)
    linear = LinearSpectra.from_table(k, power, Cosmology())
    return cache(lambda size: Universe(linear, size))


def as_json(result):
    return json.loads(json.dumps(asdict(result), allow_nan=False))


def test_template_holds_the_modes_that_the_estimator_counts(universe):
    box = universe(256)
    inside = box.empty.isel(k=slice(1, 11))
    np.testing.assert_array_equal(box.template.modes, inside.modes)
    np.testing.assert_allclose(box.template.k, inside.k)


@pytest.mark.parametrize(("size", "bias", "alpha"), [(512, 1.4, 1.02), (1024, 0.7, 0.97)])
def test_intervals_cover_68_percent(universe, size, bias, alpha):
    box = universe(size)
    stacks = box.stacks(box.power(alpha, bias=bias), 2000)
    fits = [bao.fit_template(stack, box.template) for stack in stacks]
    # One in a thousand is rejected by chance.
    assert len(fits := [fit for fit in fits if not fit.rejected]) > 1990
    assert 0.64 <= np.mean([fit.alpha_low < alpha < fit.alpha_high for fit in fits]) <= 0.72
    assert abs(np.mean([fit.alpha for fit in fits]) - alpha) < 0.1 * fits[0].alpha_error
    assert np.mean([fit.chi2 / fit.dof for fit in fits]) == pytest.approx(1, abs=0.03)


def test_a_stray_peak_is_no_detection(universe):
    box = universe(256)
    peak = 1 + 3 * (np.abs(box.k - 0.075) < 0.005)
    fit = bao.fit_template(box.expected(box.power(amplitude=0) * peak, 8), box.template)
    assert "χ²" in fit.rejected and not fit.constrained and fit.significance is None


@pytest.mark.parametrize("in_twins", [0, 1])
def test_a_fit_is_no_detection_if_its_control_has_wiggles_too(universe, in_twins):
    box = universe(512)
    wiggle, twin = (box.expected(box.power(amplitude=x)) for x in (1, in_twins))
    for fit in _template_fits(wiggle, twin, box.template, 1.0)["template_fit"].values():
        assert fit["constrained"] == (fit["significance"] is not None) == (not in_twins)
        assert ("twins without wiggles" in str(fit["rejected"])) == in_twins


def test_quadrupole_narrows_the_interval_and_keeps_it_honest(universe):
    box = universe(512)
    power = box.power(1.02, bias=0.7)
    alone, joint = (bao.fit_template(box.expected(power), box.template, q) for q in (False, True))
    assert joint.alpha == pytest.approx(1.02, abs=5e-4)
    assert joint.alpha_error < 0.9 * alone.alpha_error
    fits = [bao.fit_template(stack, box.template, True) for stack in box.stacks(power, 1000)]
    assert len(fits := [fit for fit in fits if not fit.rejected]) > 994
    assert np.std([(f.alpha - 1.02) / f.alpha_error for f in fits]) == pytest.approx(1, abs=0.08)
    assert np.mean([fit.chi2 / fit.dof for fit in fits]) == pytest.approx(1, abs=0.04)


def test_fit_agrees_with_a_general_optimiser_on_the_papers_formula(universe):
    box = universe(512)
    spectra = box.spectra(box.power(1.03) * box.chance(3, 20))
    fit, curves = bao.fit_template(spectra, box.template), bao.fit_curves(spectra, box.template)
    used = np.isin(spectra.k.round(8), curves.k.round(8))
    data = spectra.power.mean("realization").values[used]
    error = (curves.error * data / (1 + curves.data)).sel(ell=0).values
    smooth = np.interp(box.k, box.linear.k, box.linear.nowiggle)
    terms = np.array([smooth] + [box.k ** (2 - i) for i in range(1, 6)])

    def residual(parameters):
        alpha, sigma_nl, *broadband = parameters
        damped = 1 + (box.oscillation(alpha) - 1) * np.exp(-((box.k * sigma_nl) ** 2) / 2)
        return ((box.to_shells @ (damped * (broadband @ terms)))[used] - data) / error

    best = scipy.optimize.least_squares(residual, [1, 6, 1, 0, 0, 0, 0, 0], x_scale="jac")
    assert fit.alpha == pytest.approx(best.x[0], abs=0.03 * fit.alpha_error)
    assert fit.sigma_nl == pytest.approx(best.x[1], abs=0.1)
    assert fit.chi2 == pytest.approx(2 * best.cost, abs=0.1)
    pulls = ((curves.data - curves.model) / curves.error).values
    assert fit.chi2 == pytest.approx(np.sum(pulls**2), rel=0.01)
    assert fit.dof == used.sum() - 8


@given(alpha=st.floats(0.9, 1.1), unit=st.floats(1e-4, 1e4), slope=st.floats(0, 1))
def test_alpha_ignores_units_and_smooth_suppression(universe, alpha, unit, slope):
    box = universe(512)
    transfer = np.where(box.k < 0.3, 1 - slope * box.k, 1)
    fit = bao.fit_template(box.expected(box.power(alpha) * unit * transfer**2), box.template)
    assert fit.alpha == pytest.approx(alpha, abs=1e-3)


@pytest.mark.parametrize(("size", "boxes"), [(256, 8), (512, 20)])
def test_boxes_without_wiggles_are_unconstrained(universe, size, boxes):
    box = universe(size)
    stacks = box.stacks(box.power(amplitude=0), 300, boxes)
    assert np.mean([bao.fit_template(stack, box.template).constrained for stack in stacks]) < 0.02
    for seed in range(10):
        twins = box.twins(boxes, seed, amplitude=0)
        assert not bao.fit_ratio(twins, box.template).constrained


@pytest.mark.parametrize("amplitude", [0, 1])
def test_amplitude_is_unbiased_and_its_error_is_the_scatter(universe, amplitude):
    box = universe(512)
    stacks = box.stacks(box.power(amplitude=amplitude), 400)
    fits = [bao.fit_amplitude(stack, box.template, sigma_nl=6.4) for stack in stacks]
    values = [fit.value for fit in fits]
    assert np.mean(values) == pytest.approx(amplitude, abs=0.03)
    assert np.std(values) == pytest.approx(fits[0].error, rel=0.1)


def test_stated_error_is_checked_against_the_boxes(universe):
    box = universe(1024)
    chance = box.chance(0, 20)
    gaussian, wilder = (
        bao.check_errors(box.spectra(box.power() * (1 + gain * (chance - 1))), box.template)
        for gain in (1, 2)
    )
    assert gaussian.jackknife == pytest.approx(gaussian.stated, rel=0.4)
    assert gaussian.scatter_ratio == pytest.approx(1, abs=0.07)
    assert wilder.jackknife > 1.7 * gaussian.jackknife
    assert wilder.scatter_ratio == pytest.approx(2, abs=0.14)


def test_shared_chance_cancels_in_the_difference_of_alphas(universe):
    box = universe(512)
    true, restored = box.twins(20).wiggle, box.twins(20, alpha=1.004).wiggle
    difference = bao.compare_fits(true, restored, box.template)
    assert difference.value == pytest.approx(0.004, abs=3 * difference.error)
    assert difference.error < 0.15 * bao.fit_template(true, box.template).alpha_error


@pytest.mark.parametrize(("size", "pairs"), [(256, 8), (512, 20), (1024, 20)])
@pytest.mark.parametrize("alpha", [0.95, 1.0, 1.05])
def test_paired_ratio_finds_shifted_wiggles(universe, size, pairs, alpha):
    box = universe(size)
    twins = box.twins(pairs, alpha=alpha)
    assert bao.fit_ratio(twins, box.template).alpha.value == pytest.approx(alpha, rel=0.01)
    peaks = bao.find_peaks(twins, box.template, count=2)
    published = np.array([0.074, 0.136])
    np.testing.assert_allclose([peak.linear_k for peak in peaks], published, atol=0.001)
    np.testing.assert_allclose([peak.k.value for peak in peaks], alpha * published, atol=0.0025)


def test_paired_errors_are_the_scatter_between_experiments(universe):
    box = universe(256)
    experiments = [box.twins(8, seed) for seed in range(60)]
    alphas = [bao.fit_ratio(twins, box.template).alpha for twins in experiments]
    stated = np.mean([alpha.error for alpha in alphas])
    assert np.std([alpha.value for alpha in alphas]) == pytest.approx(stated, rel=0.3)
    curves = xr.concat([bao.ratio_curve(twins) for twins in experiments], "experiment")
    agreement = curves.ratio.std("experiment") / curves.error.mean("experiment")
    assert agreement.mean() == pytest.approx(1, abs=0.12)


def test_twins_without_wiggles_show_no_peaks(universe):
    box = universe(512)
    peaks = bao.find_peaks(box.twins(20, amplitude=0), box.template)
    assert [peak.k.value for peak in peaks] == [None] * 3


@pytest.mark.parametrize("r", [1.0, 0.97, 0.8])
def test_lost_correlation_costs_precision_whatever_the_transfer_function(universe, r):
    """Unrelated power without wiggles dilutes them by r², and so widens the error by 1/r²."""
    box = universe(512)
    restored = box.twins(20, amplitude=r**2, transfer=1 - 0.6 * box.k)
    comparison = bao.compare_twins(box.twins(20), restored, box.template)
    assert comparison.surviving_share.value == pytest.approx(r**2, abs=0.005)
    assert comparison.alpha_error_ratio.value == pytest.approx(1 / r**2, rel=0.015)
    assert comparison.alpha_difference.value == pytest.approx(0, abs=1e-3)


def test_scatter_added_by_restoration_costs_precision(universe):
    box = universe(512)
    true = box.twins(20)
    extra = box.spectra(box.chance(7, 20)).power
    restored = bao.Twins(true.wiggle * extra, true.nowiggle * extra)
    cost = bao.compare_twins(true, restored, box.template).alpha_error_ratio
    assert cost.value == pytest.approx(np.sqrt(2), abs=0.15)


def test_erased_wiggles_have_no_share_and_no_alpha(universe):
    box = universe(512)
    comparison = bao.compare_twins(box.twins(20), box.twins(20, amplitude=0), box.template)
    assert comparison.surviving_share.value == pytest.approx(0, abs=0.03)
    assert comparison.alpha_error_ratio.value is None


def test_residual_is_the_difference_of_each_pairs_ratios(universe):
    box = universe(256)
    smooth = box.expected(box.power(), boxes=3)
    ratios = xr.DataArray([1.01, 1.02, 1.06], dims="realization")
    residual = bao.residual_at(bao.Twins(smooth * ratios, smooth), bao.Twins(smooth, smooth))
    assert residual.k == pytest.approx(0.1, abs=0.003)
    assert residual.mean == pytest.approx(0.03)
    assert residual.scatter == pytest.approx(np.std([1, 2, 6], ddof=1) / 100)


def everything(true, restored, template):
    bao.ratio_curve(restored)
    bao.fit_curves(restored.wiggle, template, quadrupole=True)
    results = {
        "fit": bao.fit_template(restored.wiggle, template),
        "joint": bao.fit_template(restored.wiggle, template, quadrupole=True),
        "amplitude": bao.fit_amplitude(restored.wiggle, template),
        "ratio": bao.fit_ratio(restored, template),
        "peak": bao.find_peaks(restored, template)[0],
        "errors": bao.check_errors(restored.wiggle, template),
        "difference": bao.compare_fits(true.wiggle, restored.wiggle, template),
        "twins": bao.compare_twins(true, restored, template),
        "residual": bao.residual_at(true, restored),
    }
    return {name: as_json(result) for name, result in results.items()}


@pytest.mark.parametrize("size", [16, 64, 128])
@pytest.mark.parametrize("pairs", [1, 2])
def test_tiny_runs_are_unconstrained(universe, size, pairs):
    box = universe(size)
    results = everything(box.twins(pairs), box.twins(pairs, seed=1), box.template)
    assert not results["fit"]["constrained"]
    assert not results["ratio"]["constrained"]
    assert results["amplitude"] == results["difference"] == {"value": None, "error": None}


@pytest.mark.parametrize("pairs", [1, 2, 3])
def test_few_large_boxes_give_results_that_json_can_hold(universe, pairs):
    box = universe(1024)
    results = everything(box.twins(pairs), box.twins(pairs, amplitude=0.9), box.template)
    assert results["joint"]["alpha"] == pytest.approx(1, abs=0.04)
    assert results["ratio"]["constrained"] == (pairs > 1)


def test_empty_cubes_are_unconstrained(universe):
    box = universe(512)
    results = everything(box.twins(3), box.twins(3, transfer=0), box.template)
    assert results["fit"]["alpha"] is results["residual"]["mean"] is None


def test_measured_gaussian_cubes_scatter_as_the_covariance_predicts(universe):
    box = universe(256)
    kx, ky, kz = box.grid.wavenumbers()
    k = np.maximum(np.sqrt(kx**2 + ky**2 + kz**2), 1e-3)
    colour = ((0.7 + GROWTH_RATE * (kz / k) ** 2) * np.sqrt(box.linear.power(k))).astype("f4")
    cubes = np.random.default_rng(0).standard_normal((200, *box.grid.shape), np.float32)
    spectra = [shell_power(box.grid, forward(cube) * colour) for cube in cubes]
    for quadrupole in (False, True):
        check = bao.check_errors(xr.concat(spectra, "realization"), box.template, quadrupole)
        assert check.scatter_ratio == pytest.approx(1, abs=0.06)


def test_bad_input_is_named(universe):
    box = universe(256)
    spectra = box.twins(3).wiggle.assign_coords(realization=[1, 2, 3])
    with pytest.raises(WigglesError, match="not in the shells"):
        bao.fit_template(spectra, universe(512).template)
    with pytest.raises(WigglesError, match="NaN"):
        bao.fit_template(spectra.where(spectra.realization != 2), box.template)
    with pytest.raises(WigglesError, match="`realization`"):
        bao.Twins(spectra, spectra.assign_coords(realization=[1, 3, 2]))
    with pytest.raises(WigglesError, match="should lie in"):
        bao.fit_amplitude(spectra, box.template, alpha=1.5)
