import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import dask
import numpy as np
import pytest
import xarray as xr
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st

import pipeline
import pipeline.api
from pipeline import WigglesError
from pipeline.analysis.bao import Template, fit_template
from pipeline.api.mapping import map_boxes
from pipeline.cosmology.background import growth_rate
from pipeline.cosmology.power import linear_spectra
from pipeline.mesh.grid import Grid
from pipeline.numerics.threads import thread_count

PYLIANS = json.loads(Path(__file__).with_name("pylians.json").read_text())
SIZE = 100.0


def labelled(values, size=SIZE):
    centres = Grid.cube(values.shape[-1], size).centres(0)
    dims = ("realization", "x", "y", "z")[-values.ndim :]
    return xr.DataArray(values, dict.fromkeys("xyz", centres), dims, attrs={"units": "mK"})


@pytest.fixture(scope="module")
def pair():
    a, b = np.random.default_rng(7).random((2, 32, 32, 32), dtype=np.float32)
    a = a + 2 * np.roll(a, 1, axis=2) + np.roll(a, 1, axis=0)
    return labelled(a), labelled(a + b)


@pytest.fixture(scope="module")
def boxes(tiny_run):
    return pipeline.open(tiny_run, suite="wiggle")


@pytest.mark.parametrize("window", [None, "cic", "tsc"])
@pytest.mark.parametrize("kind", ["auto", "cross"])
def test_multipoles_agree_with_pylians(pair, kind, window):
    other = pair[1] if kind == "cross" else None
    ours = pair[0].wiggles.power(other, edges=np.arange(1, 17) * 2 * np.pi / SIZE, window=window)
    np.testing.assert_allclose(ours.to_dataarray(), PYLIANS[f"{kind} {window or 'none'}"], 1e-3)
    np.testing.assert_allclose(ours.k, PYLIANS["k"], 1e-6)
    # Pylians counts k and −k as one.
    np.testing.assert_array_equal(ours.modes / 2, PYLIANS["modes"])


def test_correlation_function_agrees_with_pylians(pair):
    ours = pair[0].wiggles.correlation_function(edges=np.arange(1, 17) * SIZE / 32)
    np.testing.assert_allclose(ours.to_dataarray(), PYLIANS["correlation"], 1e-3)
    assert (ours.r.units, ours.correlation.units) == ("Mpc/h", "mK^2")


def test_cross_correlation_of_a_plane_wave_with_its_window_divided_out():
    wave = labelled(np.broadcast_to(np.cos(np.arange(16) * np.pi / 2), (16,) * 3), 16.0)
    found = wave.wiggles.correlation_function(3 * wave + 5, edges=[0.5, 1.2], window="cic")
    # Of the six nearest neighbours, the four across the wave are in phase.
    assert found.correlation.item() == pytest.approx(3 / 2 * 4 / 6 / np.sinc(1 / 4) ** 4, 1e-5)


@given(st.permutations("xyz"), st.floats(0.1, 10), st.sampled_from([1, -1]), st.booleans())
def test_transfer_and_correlation_of_a_rescaled_cube(pair, order, factor, sign, cylindrical):
    scaled = (sign * factor * pair[0]).transpose(*order)
    transfer = scaled.wiggles.transfer(pair[0], cylindrical=cylindrical)
    correlation = scaled.wiggles.cross_correlation(pair[0], cylindrical=cylindrical)
    filled = transfer.modes.values > 0
    np.testing.assert_allclose(transfer.values[filled], factor, 1e-3)
    np.testing.assert_allclose(correlation.values[filled], sign, 1e-3)


def test_spectra_are_those_that_the_run_stored(tiny_run, boxes):
    stored = pipeline.open_spectra(tiny_run)
    cross = stored.sel(field="restored_cross")
    shells = boxes.restored.wiggles.power(boxes.delta_tb)
    np.testing.assert_allclose(shells.quadrupole, cross.quadrupole, 1e-9)
    cylinders = boxes.restored.wiggles.cylindrical_power(boxes.delta_tb)
    np.testing.assert_allclose(cylinders.power, cross.power_2d, 1e-9)
    assert shells.power.units == stored.power.units
    assert list(shells.split) == ["test", "test"]


def test_nothing_is_computed_until_asked_and_a_task_is_one_box(tiny_run, boxes):
    config = pipeline.open_config(tiny_run)
    cubes = boxes[["observed", "restored"]].to_dataarray("field").chunk(field=2, x=8)
    cubes = cubes.assign_coords(boxes.coords)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("something was computed")):
        results = [
            cubes.wiggles.power(boxes.delta_tb).power,
            cubes.wiggles.transfer(boxes.delta_tb),
            cubes.wiggles.correlation_function().correlation,
            cubes.wiggles.observe(config, noisy=True),
            cubes.wiggles.fit_bao(config, stack=False).alpha,
        ]
    for result in results:
        assert result.chunksizes["field"] == result.chunksizes["realization"] == (1, 1)
    eager = cubes.compute().wiggles.transfer(boxes.delta_tb.compute())
    xr.testing.assert_identical(results[1].compute(), eager)


def test_tasks_share_the_cores_on_threads_and_on_worker_processes(boxes):
    def threads(cube):
        return np.array([thread_count(), os.getpid()])

    counts = map_boxes(threads, [boxes.delta_tb], "xyz", {"fact": 2})
    assert counts.values.tolist() == [[1, os.getpid()]] * 2
    power = boxes.observed_noisy.wiggles.power()
    here = power.compute()
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, threads_per_worker=1, **options):
        xr.testing.assert_identical(power.compute(), here)
        used, process = counts.values[0]
    assert used == 1 and process != os.getpid()


def test_observing_again(tiny_run, boxes):
    config = pipeline.open_config(tiny_run)
    again = boxes.delta_tb.transpose("z", "realization", "y", "x").wiggles.observe(
        config, noisy=True
    )
    assert again.dims == ("z", "realization", "y", "x")
    xr.testing.assert_equal(again.transpose(*boxes.delta_tb.dims), boxes.observed_noisy)

    longer = pipeline.open_config(tiny_run, {"noise.hours": 4 * config.noise.hours})
    quieter = boxes.delta_tb.wiggles.observe(longer, noisy=True) - boxes.observed
    np.testing.assert_allclose(2 * quieter, boxes.observed_noisy - boxes.observed, atol=1e-5)


def test_the_mask_is_the_wedge_and_matches_what_is_observed(tiny_config, pair):
    config = tiny_config(**{"foreground.k_min": 0.5, "noise.recipe": "paper"})
    kept = pair[0].wiggles.mask(config)
    across = np.hypot(kept.kx, kept.ky)
    wedge = (kept.kz > 0.683 * across + 0.1) & (np.hypot(across, kept.kz) >= 0.5)
    assert (kept != wedge).mean() < 1e-3
    modes = np.fft.fftshift(np.fft.rfftn(pair[1].wiggles.observe(config).values), (0, 1))
    np.testing.assert_array_equal(abs(modes) > 1e-2, kept)


def test_bao_fit_finds_shifted_wiggles(tiny_config):
    config, grid = tiny_config(), Grid.cube(64, 640.0)
    linear = linear_spectra(config.cosmology)
    kx, ky, kz = grid.wavenumbers()
    k = np.maximum(np.sqrt(kx**2 + ky**2 + kz**2), 1e-4)
    modes = np.fft.rfftn(np.random.default_rng(0).normal(size=(8, *grid.shape)), axes=(1, 2, 3))
    modes *= np.sqrt(linear.power(k, 1.05)) / abs(modes)
    cubes = labelled(np.fft.irfftn(modes, axes=(1, 2, 3)), grid.size)
    fit = cubes.chunk().wiggles.fit_bao(config).compute()
    assert fit.constrained and fit.alpha.item() == pytest.approx(1.05, abs=0.003)
    template = Template(grid, linear, growth_rate(config.cosmology, 0.5))
    direct = asdict(fit_template(cubes.wiggles.power(), template)) | {"rejected": False}
    assert {name: fit[name].item() for name in direct} == pytest.approx(direct)
    each = cubes.wiggles.fit_bao(config, stack=False)
    np.testing.assert_allclose(each.significance * 8**0.5, fit.significance, 0.01)


def test_amplitude_correction_is_the_one_in_the_results(tiny_run, boxes):
    corrected = boxes.restored_noisy.wiggles.correct_amplitude(tiny_run)
    gain = (
        corrected.wiggles.transfer(boxes.restored_noisy).mean("realization").sel(k=slice(0.5, 1.4))
    )
    saved = json.loads((tiny_run / "results.json").read_text())["amplitude_correction"]["noisy"]
    expected = np.exp(
        np.polynomial.polynomial.polyval(gain.k.values, saved["above"]["coefficients"])
    )
    assert abs(expected - 1).max() > 0.05
    np.testing.assert_allclose(gain, expected, 0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c, _: c.isel(z=0).wiggles.power(), "needs cubes"),
        (lambda c, _: c.isel(x=slice(7)).wiggles.power(), "even lengths"),
        (lambda c, s: c.isel(x=slice(8)).wiggles.fit_bao(s()), "needs cubes"),
        (lambda c, _: c.isel(realization=[]).wiggles.power(), "no box"),
        (lambda c, _: c.drop_vars("x").wiggles.power(), "needs coordinates"),
        (lambda c, _: c.assign_coords(z=c.z * 2).wiggles.power(), "equal steps"),
        (lambda c, _: c.isel(z=slice(None, None, -1)).wiggles.power(), "ascend"),
        (lambda c, _: c.wiggles.power(c.isel(realization=[0])), "same realizations"),
        (lambda c, _: c.wiggles.power(edges=[0.3, 0.1]), "ascending"),
        (lambda c, _: c.wiggles.power(window="pcs"), "window"),
        (lambda c, s: c[0].drop_vars("realization").wiggles.observe(s(), noisy=True), "seed"),
        (lambda c, s: c.wiggles.observe(s(**{"box.redshift": 2})), "z = 1"),
        (lambda c, _: c.wiggles.correct_amplitude("."), "which model"),
    ],
)
def test_refusals(boxes, tiny_config, call, message):
    with pytest.raises(WigglesError, match=message):
        call(boxes.delta_tb, tiny_config)


def test_imports_are_light_and_an_opened_run_plots_with_labels(tiny_run):
    script = """
import sys, pipeline, pipeline.cli
assert not {"xarray", "numba", "torch"} & set(sys.modules)
cubes = pipeline.open(sys.argv[1]).delta_tb
assert cubes.wiggles.grid.size == 64 and "torch" not in sys.modules
mesh = cubes.isel(realization=0, z=0).plot()
print(mesh.axes.get_xlabel(), mesh.axes.get_ylabel(), mesh.colorbar.ax.get_ylabel(), sep="|")
"""
    environment = os.environ | {"MPLBACKEND": "agg", "PYTHONUTF8": "1"}
    output = subprocess.check_output([sys.executable, "-c", script, tiny_run], env=environment)
    assert output.decode().strip() == "y [Mpc/h]|x [Mpc/h]|true ΔT_b [mK]"
