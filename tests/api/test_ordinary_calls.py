"""Calls as people make them give the right result, or a WigglesError that says why not."""

import json
import shutil

import astropy.units
import bigfile
import numpy as np
import pytest
import xarray as xr

import pipeline
from pipeline import WigglesError
from pipeline.config.cases import Case
from pipeline.config.suites import suites_of
from pipeline.learning import restoration
from pipeline.mesh.grid import Grid


@pytest.fixture(scope="module")
def box(tiny_run):
    return pipeline.open(tiny_run, "wiggle").sel(realization=200_001).load()


@pytest.fixture(scope="module")
def config(tiny_run):
    return pipeline.open_config(tiny_run)


def test_a_seed_is_the_same_however_it_is_held(tiny_run, box, config):
    from_a_loop = next(iter(pipeline.open(tiny_run, "wiggle").realization))
    expected = pipeline.simulate(config, 200_001).position
    for seed in (from_a_loop, 200_001.0, np.float64(200_001), np.array([200_001])):
        np.testing.assert_array_equal(pipeline.simulate(config, seed).position, expected)
        assert pipeline.open_halos(tiny_run, seed).seed == 200_001
        noisy = box.delta_tb.wiggles.observe(config, noisy=True, seed=seed)
        np.testing.assert_array_equal(noisy, box.observed_noisy)


@pytest.mark.parametrize(("units", "factor"), [("K", 1e-3), ("uK", 1e3), ("millikelvin", 1)])
def test_a_cube_is_taken_in_its_own_units(tiny_run, box, config, units, factor):
    truth, seen = (
        (factor * box[name]).assign_attrs(units=units) for name in ("delta_tb", "observed_noisy")
    )
    observed = truth.wiggles.observe(config, noisy=True)
    np.testing.assert_allclose(observed, box.observed_noisy, atol=1e-5)
    restored = pipeline.restore(seen, tiny_run, noisy=True)
    np.testing.assert_allclose(restored, box.restored_noisy, atol=1e-4)
    assert observed.units == restored.units == "mK"
    np.testing.assert_allclose(truth.wiggles.transfer(box.delta_tb), 1, 1e-5)


def test_units_are_heeded_wherever_they_are_stated(tiny_run, box):
    kelvin = box.observed.values / 1000
    for cube in (
        kelvin * astropy.units.K,
        box.observed.copy(data=kelvin * astropy.units.K),
        xr.DataArray(kelvin, attrs={"unit": "K"}),
    ):
        np.testing.assert_allclose(pipeline.restore(cube, tiny_run), box.restored, atol=1e-4)


@pytest.mark.parametrize(("units", "message"), [("Jy/beam", "is in Jy/beam"), ("1", "mean T_b")])
def test_what_is_no_temperature_is_neither_observed_nor_restored(
    tiny_run, box, config, units, message
):
    with pytest.raises(WigglesError, match=message):
        box.delta_tb.assign_attrs(units=units).wiggles.observe(config)
    with pytest.raises(WigglesError, match=message):
        pipeline.restore(box.observed.assign_attrs(units=units), tiny_run)


def test_a_noisy_cube_never_meets_the_noise_free_model_unasked(tiny_run, box, tmp_path):
    cubes = [box.observed_noisy]
    for name in ("a.h5", "a.fits", "a.bigfile"):
        (file,) = pipeline.export(tiny_run, tmp_path / name, 200_001, "observed_noisy")
        cubes.append(pipeline.open_cube(file))
    for cube in cubes:
        np.testing.assert_allclose(pipeline.restore(cube, tiny_run), box.restored_noisy, atol=1e-4)
    # Three pointings wide, since one is too little to tell by.
    wide = xr.DataArray(np.tile(box.delta_tb, (3, 3, 2)), Grid((96, 96, 64), 2).coordinates())
    unnamed = wide.wiggles.observe("demo", noisy=True, seed=1).values
    with pytest.raises(WigglesError, match="holds thermal noise"):
        pipeline.restore(unnamed, tiny_run)
    assert pipeline.restore(unnamed, tiny_run, noisy=False, force=True).name == "restored"
    unnamed = pipeline.restore(box.observed.values, tiny_run)
    np.testing.assert_allclose(unnamed, box.restored, atol=1e-4)


@pytest.mark.parametrize("width", [1, 1.5, 2.5])
def test_a_smooth_cube_is_not_mistaken_for_one_with_another_mask(tiny_run, box, config, width):
    k = 2 * np.pi * np.fft.fftfreq(32)
    square = k[:, None, None] ** 2 + k[:, None] ** 2 + k**2
    smooth = np.fft.ifftn(np.fft.fftn(box.delta_tb) * np.exp(-square * width**2 / 2)).real
    observed = box.delta_tb.copy(data=smooth).wiggles.observe(config)
    again = pipeline.restore(observed, tiny_run, force=True).wiggles.observe(config)
    np.testing.assert_allclose(again, observed, atol=1e-5)
    wider = pipeline.open_config(tiny_run, {"foreground.buffer": 0.2})
    with pytest.raises(WigglesError, match="lacks"):
        pipeline.restore(observed.wiggles.observe(wider), tiny_run)


def test_restore_keeps_to_the_cpu_if_the_run_says_so(tiny_run, box, monkeypatch):
    asked, claim = [], restoration.claim_device
    monkeypatch.setattr(restoration, "claim_device", lambda at: asked.append(at) or claim(at))
    pipeline.restore(box.observed, tiny_run)
    assert asked == ["cpu"]


def test_halos_say_whose_they_are(tiny_run, tmp_path, wiggles):
    assert pipeline.open_halos(tiny_run, 200_001).attrs == {"suite": "nowiggle", "seed": 200_001}
    result = wiggles("export", tiny_run, "--what=halos", "--out", tmp_path / "halos.bigfile")
    assert "halos of seed 200001 in the suite wiggle" in result.stdout
    header = bigfile.File(str(tmp_path / "halos.bigfile"))["Header"].attrs
    assert (header["suite"], header["seed"].item()) == ("wiggle", 200_001)


def test_a_suite_of_another_cosmology_is_observed_through_the_runs_telescope(
    tiny_run, tmp_path, tiny_config, run_here
):
    other = {"suites.low.0.22.cosmology.omega_m": 0.22}
    folder = run_here(tiny_config(**other), shutil.copytree(tiny_run, tmp_path / "run"), "observe")
    boxes, config = (
        pipeline.open(folder, "low.0.22"),
        pipeline.open_config(folder, suite="low.0.22"),
    )
    assert config.cosmology.omega_m == 0.22
    again = boxes.delta_tb.wiggles.observe(config, noisy=True)
    np.testing.assert_array_equal(again, boxes.observed_noisy)


@pytest.mark.parametrize("table", ["", "wiggle_shift = 1.05", "hydrogen.scatter = 0.1"])
def test_a_suites_name_may_have_a_dot(tmp_path, table):
    (tmp_path / "c.toml").write_text(f'[suites."shift1.05"]\n{table}')
    suite = suites_of(pipeline.load_config(tmp_path / "c.toml"))["shift1.05"]
    assert suite.wiggle_shift == (1.05 if "shift" in table else 1)
    assert suite.config.hydrogen.scatter == (0.1 if "scatter" in table else 0)


def test_positivity_needs_no_training_boxes(tmp_path, tiny_config, run_here, stored_model):
    settings = {"training.model": "positivity", "realizations.train": 0, "realizations.test": 1}
    run_here(tiny_config(**settings), tmp_path)
    assert pipeline.open(tmp_path, "wiggle").restored.notnull().all()
    assert stored_model(tmp_path, Case.NOISY).mean_tb == pipeline.open(tmp_path).mean_tb[0]


def test_a_preset_a_file_and_a_plain_array_serve_as_arguments(tiny_run, box, tmp_path):
    xr.testing.assert_identical(
        box.delta_tb.wiggles.observe("demo").drop_attrs(), box.observed.drop_attrs()
    )
    (tmp_path / "c.toml").write_text("box = {particles = 16, size = 32}")
    assert len(pipeline.simulate(tmp_path / "c.toml", 1).position) == 16**3
    with pytest.raises(WigglesError, match="no stage 'later'"):
        pipeline.run("demo", tmp_path / "run", "later")
    plain, labelled = (box.restored.wiggles.power(x) for x in (box.delta_tb.values, box.delta_tb))
    np.testing.assert_array_equal(plain.power, labelled.power)


WRONG_CALLS = [
    "pipeline.run({'box.size': 64}, new)",
    "pipeline.run(config, None)",
    "pipeline.run(new, config)",
    "pipeline.load_config(config)",
    "pipeline.load_config('demo', ['box.size=64'])",
    "pipeline.open(box)",
    "pipeline.open(run, ['wiggle'])",
    "pipeline.open(run, 'wiggle', 0)",
    "pipeline.open_config(run, 'wiggle')",
    "pipeline.open_halos(run, 'wiggle')",
    "pipeline.open_halos(run, [200001, 200002])",
    "pipeline.simulate(config, 1.5)",
    "pipeline.simulate(config, True)",
    "pipeline.simulate(1, config)",
    "pipeline.simulate(config, 1, linear_power=[1, 2])",
    "pipeline.simulate(config, linear_field='field.npy')",
    "pipeline.find_halos(box.matter.values, config)",
    "pipeline.paint_hydrogen(box, None, config, None, 1)",
    "pipeline.restore(box, run)",
    "pipeline.restore('cube.npy', run)",
    "pipeline.restore(run, box.observed)",
    "pipeline.restore(pipeline.open(run).observed, run)",
    "pipeline.restore(box.observed, run, 'default')",
    "pipeline.restore(box.observed.values.astype(complex), run)",
    "pipeline.export(run, new / 'a.npy', 'delta_tb')",
    "pipeline.open_cube(box.delta_tb.values)",
    "pipeline.import_suite(box.delta_tb.values, run, 'mine')",
    "pipeline.save_power_table([1, 2], new)",
    "pipeline.save_power_table(lambda k: 1.0, new)",
    "pipeline.import_suite('a.npy', run, 'mine', mean_tb='0.1')",
    "pipeline.export(run, new / 'a.npy', 200001, box.delta_tb)",
    "pipeline.paint_hydrogen(box, box, config, None, 1)",
    "pipeline.restore(box.observed.rename(x='X', y='Y', z='Z'), run)",
    "box.delta_tb.wiggles.fit_bao(config, k_max='a')",
    "box.delta_tb.wiggles.power(np.ones(3))",
    "box.delta_tb.wiggles.power(edges='fine')",
    "box.delta_tb.wiggles.power(window=3)",
    "box.delta_tb.wiggles.transfer(box)",
    "box.delta_tb.wiggles.observe({'noise.hours': 4})",
]


@pytest.mark.parametrize("call", WRONG_CALLS)
def test_an_argument_of_the_wrong_type_is_named_in_one_line(tiny_run, box, config, tmp_path, call):
    names = {"run": tiny_run, "box": box, "config": config, "new": tmp_path / "new"}
    with pytest.raises(WigglesError) as refusal:
        eval(call, globals() | names)
    assert "\n" not in str(refusal.value)
    assert not list(tmp_path.iterdir())


def test_the_tables_of_the_results_keep_one_order(tiny_run):
    noisy = json.loads((tiny_run / "results.json").read_bytes())["suites"]["wiggle"]["noisy"]
    for table in (noisy["shells"], noisy["cylinders"], noisy["paired_ratio"]["curve"]):
        assert list(table) == sorted(table)
