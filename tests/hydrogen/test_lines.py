import numpy as np
import pytest
from astropy import constants, units
from astropy.cosmology import FlatLambdaCDM
from hypothesis import given
from hypothesis import strategies as st

import pipeline
from pipeline.analysis.validation import illustris
from pipeline.campaign.validate import validate
from pipeline.config.physics import Cosmology
from pipeline.hydrogen.lines import line_width, smoothing_kernel
from pipeline.store.paths import RunFolder

BANDS = ((0.2, 0.4), (0.4, 0.7), (0.7, 1.0))
CELL_SPEED = 179.0  # km/s across 2 Mpc/h at z = 1.


@pytest.mark.parametrize(("redshift", "overdensity"), [(0, 102.7), (1, 157.9), (5, 176.8)])
def test_a_width_is_a_share_of_the_virial_velocity(redshift, overdensity):
    planck = Cosmology()
    critical = FlatLambdaCDM(100 * planck.h, planck.omega_m).critical_density(redshift)
    mass = np.array([1e10, 1e14]) * units.Msun / planck.h
    radius = (3 * mass / (4 * np.pi * overdensity * critical)) ** (1 / 3)
    virial = np.sqrt(constants.G * mass / radius).to_value("km/s")
    found = line_width(np.array([1e10, 1e14]), planck, 1 / (1 + redshift))
    np.testing.assert_allclose(found, 0.7 * virial, 2e-3)


@given(st.floats(1e-9, 100))
def test_a_kernel_has_the_width_that_was_asked_for(width):
    kernel = smoothing_kernel(width)
    cells = np.arange(len(kernel)) - len(kernel) // 2
    assert kernel.min() >= 0
    assert (kernel.sum(), np.sqrt(kernel @ cells**2)) == pytest.approx((1, width), 1e-4)


@pytest.fixture(scope="module")
def repaint(tiny_run):
    box = pipeline.open(tiny_run).sel(realization=1).load()
    usual = pipeline.open_halos(tiny_run, 1)

    def paint(halos=usual, **hydrogen):
        changes = {f"hydrogen.{name}": value for name, value in hydrogen.items()}
        config = pipeline.open_config(tiny_run, changes)
        calibration = pipeline.calibrate_hydrogen(config, tiny_run)
        sky = pipeline.paint_hydrogen(box, halos, config, calibration, 1)
        return sky.assign(total=sky.delta_tb + sky.mean_tb)

    paint.halos = usual
    return paint


@pytest.mark.parametrize("speed", [10, 30, 50, 300])
def test_a_velocity_dispersion_below_a_cell_has_its_effect(repaint, speed):
    plain, spread = (
        np.fft.rfft(repaint(velocity_dispersion=x).delta_tb.values)[..., 1] for x in (0, speed)
    )
    damping = np.vdot(plain, spread).real / np.vdot(plain, plain).real
    found = np.sqrt(-2 * np.log(damping)) / (2 * np.pi / 32) * CELL_SPEED
    assert found == pytest.approx(speed, 0.02)


def test_a_resolved_halo_has_the_line_of_its_mass(repaint):
    heaviest = repaint.halos.isel(halo=[repaint.halos.mass.values.argmax()])
    heaviest["position"][:], heaviest["velocity"][:] = 33.0, 0
    spreads = []
    for scale in (0, 1):
        one, none = (repaint(x, line_width_scale=scale) for x in (heaviest, heaviest.isel(halo=[])))
        profile = (one.total - none.total).sum(("x", "y")).values
        spreads.append(np.average((np.arange(32) - 16) ** 2, weights=profile))
    expected = line_width(one.assigned_mass.item(), Cosmology(), 0.5) / CELL_SPEED
    assert np.sqrt(spreads[1] - spreads[0]) == pytest.approx(expected, 0.01)


def test_the_paper_recipe_has_no_widths_unless_asked(repaint):
    unset, none, usual = (repaint(recipe="paper", line_width_scale=x).total for x in (None, 0, 1))
    assert unset.equals(none)
    assert usual.std() < 0.9 * none.std()


def their_power(reference, redshift):
    table = np.loadtxt(reference / "tng300" / f"redshift_space_z{redshift:.1f}.txt")
    rows = [table[(table[:, 0] >= low) & (table[:, 0] < high)] for low, high in BANDS]
    return np.array([np.average(band[:, 1:], 0, band[:, 0] ** 2) for band in rows])


def our_power(boxes):
    k = 2 * np.pi * np.fft.fftfreq(128, 2.0)
    length = np.sqrt(k[:, None, None] ** 2 + k[:, None] ** 2 + k**2)
    wedge = np.minimum(3 * np.abs(k) // (length + 1e-9), 2)
    overdensities = (boxes.delta_tb / boxes.mean_tb).values
    power = np.mean([np.abs(np.fft.fftn(box)) ** 2 for box in overdensities], 0) * 256**3 / 128**6
    bands = [(length >= low) & (length < high) for low, high in BANDS]
    return np.array([[power[band & (wedge == n)].mean() for n in range(3)] for band in bands])


@pytest.fixture
def simulated(tmp_path, tiny_config, run_here):
    def make(boxes, **overrides):
        size = {"box.particles": 128, "box.size": 256, "cluster.threads": 2}
        counts = {"realizations.train": boxes, "realizations.validation": 0, "realizations.test": 0}
        folder = run_here(tiny_config(**size | counts | overrides), tmp_path, "simulate")
        checks = validate(RunFolder.at(folder))[0]
        return pipeline.open(folder), [one for one in checks if "Illustris" in one.reference]

    return make


@pytest.mark.parametrize("redshift", [0.5, 1, 2, 3])
def test_the_power_is_that_of_illustris(reference, simulated, redshift):
    theirs = their_power(reference, redshift)
    np.testing.assert_allclose(illustris.POWER[redshift], theirs, 5e-3)
    boxes, checks = simulated(6 if redshift == 1 else 2, **{"box.redshift": redshift})
    over = our_power(boxes) / theirs
    anisotropy = over[:, 2] / over[:, 0]
    np.testing.assert_allclose(anisotropy, 1, atol=0.2 if redshift == 1 else 0.35)
    np.testing.assert_allclose([one.measured for one in checks[-3:]], anisotropy, 0.01)
    if redshift == 1:
        np.testing.assert_allclose(over[:2], 1, atol=0.3)
        assert [one.verdict for one in checks] == ["pass"] * 5


def test_the_validation_fails_hydrogen_without_line_widths(simulated):
    _, checks = simulated(4, **{"hydrogen.line_width_scale": 0})
    assert [one.verdict for one in checks[-2:]] == ["FAIL"] * 2
