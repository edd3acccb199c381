"""Whole boxes, made in this process by the functions that the workers run."""

import numpy as np
import pytest

import pipeline
from pipeline.config.physics import Cosmology, Hydrogen
from pipeline.cosmology.background import expansion_rate
from pipeline.cosmology.mass_function import MassFunction
from pipeline.cosmology.power import linear_spectra
from pipeline.hydrogen.halo_model import HaloHydrogen, temperature_per_omega
from pipeline.store.boxes import BoxGroup
from pipeline.store.paths import RunFolder
from pipeline.tasks.calibration import CalibrationTable


@pytest.fixture
def simulated(tmp_path_factory, tiny_config, run_here):
    def make(boxes=2, **overrides):
        only = {"realizations.train": boxes, "realizations.validation": 0, "realizations.test": 0}
        config = tiny_config(**only | overrides)
        return run_here(config, tmp_path_factory.mktemp("boxes"), "simulate"), config

    return make


def mean_diagnostics(folder):
    group = BoxGroup(RunFolder(folder), "nowiggle")
    boxes = [group.row(seed).record().facts["diagnostics"] for seed in group.finished()]
    return {key: np.mean([box[key] for box in boxes], axis=0) for key in boxes[0]}


def test_the_halo_model_has_its_independently_computed_values():
    planck = Cosmology()
    function = MassFunction(planck, linear_spectra(planck), 0.5)
    omega, bias = HaloHydrogen.at(1, Hydrogen()).omega_and_bias(function)
    assert (omega, bias) == pytest.approx((6.9e-4, 1.37), 0.01)
    expected = 190.0 * planck.h * 4 / expansion_rate(planck, 0.5)
    assert temperature_per_omega(planck, 0.5) == pytest.approx(expected, 1e-3)


def test_hi_parameters_are_interpolated_unless_given():
    halfway = HaloHydrogen.at(0.5, Hydrogen(m0=1e9))
    ratio = np.array([0.1, 1, 100])
    expected = 1e9 * ratio**0.385 * np.exp(-(ratio**-0.35))
    np.testing.assert_allclose(halfway(ratio * np.sqrt(2e12 * 6e11)), expected)


@pytest.mark.parametrize(
    ("cell", "more"),
    [
        (1, {}),
        (2, {}),
        (4, {}),
        (2, {"box.redshift": 0}),
        (2, {"box.redshift": 5}),
        (2, {"cosmology.omega_m": 0.12, "cosmology.h": 0.55, "cosmology.sigma8": 0.35}),
        (2, {"cosmology.omega_m": 0.22, "hydrogen.cosmology.h": 0.6766}),
    ],
    ids=str,
)
def test_physical_omega_hi_is_the_halo_models(simulated, cell, more):
    folder, config = simulated(**{"box.particles": 80, "box.size": 80 * cell} | more)
    hydrogen = HaloHydrogen.at(config.box.redshift, config.hydrogen)
    omega, _ = hydrogen.omega_and_bias(CalibrationTable(RunFolder(folder), config).mass_function())
    per_omega = temperature_per_omega(config.hydrogen_cosmology, config.box.scale_factor)
    assert pipeline.open(folder).mean_tb.values.mean() / per_omega == pytest.approx(omega, 0.05)


@pytest.mark.parametrize(
    "settings",
    [
        {"box.particles": 16, "box.size": 256},
        {
            "cosmology.omega_m": 0.12,
            "cosmology.h": 0.55,
            "cosmology.sigma8": 0.35,
            "box.redshift": 3,
        },
    ],
    ids=str,
)
def test_bins_that_the_calibration_hardly_saw_stay_rare(simulated, settings):
    folder, _ = simulated(4, **settings | {"hydrogen.calibration_boxes": 1})
    sums = mean_diagnostics(folder)
    assert sums["halo_counts"][0] > 100
    assert sums["halo_counts"][int(sums["subgrid_bins"]) - 1] < 1


def test_physical_halos_follow_sheth_tormen_and_kaiser(simulated):
    folder, config = simulated(6, **{"box.particles": 128, "box.size": 256})
    function, sums = (
        CalibrationTable(RunFolder(folder), config).mass_function(),
        mean_diagnostics(folder),
    )
    edges = sums["mass_edges"]
    inside = (edges[:-1] > 1e10) & (edges[1:] < 1.3e14)
    counts = sums["halo_counts"][inside]
    np.testing.assert_allclose(counts, -np.diff(function.above(edges))[inside] * 256**3, rtol=0.1)
    moments = sums["matter_moments"]
    halo_bias = sums["halo_overdensity"][inside] / counts / moments[0]
    expected = function.bias(np.sqrt(edges[1:] * edges[:-1]))[inside]
    subgrid = edges[1:][inside] < 1.001 * edges[int(sums["subgrid_bins"])]
    np.testing.assert_allclose(halo_bias[subgrid], expected[subgrid], rtol=0.25)
    (bias, rate), (_, matter_rate) = (
        np.linalg.solve([moments[:2], moments[1:]], sums[name][:2])
        for name in ("hi_moments", "apparent_moments")
    )
    assert 1.25 < bias < 1.65
    assert rate == pytest.approx(matter_rate, 0.1)


def test_the_paper_recipe_has_the_prototypes_hydrogen(simulated, rockstar):
    paper = {"hydrogen.recipe": "paper", "halos.finder": "rockstar"}
    folder, _ = simulated(**{"box.particles": 80, "box.size": 160} | paper)
    sums = mean_diagnostics(folder)
    assert sums["mass_edges"][int(sums["subgrid_bins"])] == pytest.approx(1.38e12, 0.005)
    assert sums["omega_hi"] == pytest.approx(4.1e-4, 0.05)


@pytest.mark.parametrize("recipe", ["physical", "paper"])
@pytest.mark.parametrize("finder", ["fof", "rockstar"])
def test_threads_change_no_bit_of_a_cube(simulated, rockstar, recipe, finder):
    settings = {
        "box.particles": 46,
        "box.size": 92,
        "hydrogen.recipe": recipe,
        "halos.finder": finder,
    }
    one, many = (
        pipeline.open(simulated(1, **settings | {"cluster.threads": threads})[0]).load()
        for threads in (1, 7)
    )
    assert one.delta_tb.std() > 0
    assert (one.delta_tb + one.mean_tb).min() > -1e-6
    assert one.identical(many)


def test_a_floor_fills_empty_cells_and_fingers_of_god_smooth_only_z(simulated):
    plain, floored, smeared = (
        pipeline.open(simulated(1, **more, **{"hydrogen.line_width_scale": 0})[0])
        .isel(realization=0)
        .load()
        for more in ({}, {"hydrogen.diffuse_fraction": 0.2}, {"hydrogen.velocity_dispersion": 200})
    )
    empty = [float((box.delta_tb + box.mean_tb < 1e-6).mean()) for box in (plain, floored)]
    assert empty[0] > 0.1 > 0.01 > empty[1]
    assert floored.mean_tb == plain.mean_tb
    assert smeared.delta_tb.std() < 0.7 * plain.delta_tb.std()
    np.testing.assert_allclose(smeared.delta_tb.mean("z"), plain.delta_tb.mean("z"), atol=1e-6)
