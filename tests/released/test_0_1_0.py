"""A run that release 0.1.0 made and read, as make_run.py describes, must open and grow for ever."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline.campaign.verify import verify
from pipeline.config.cases import Case
from pipeline.store.manifest import load_manifest
from pipeline.store.paths import FORMAT, RunFolder
from pipeline.tasks.telescope import TelescopeTable

SUITES = ("nowiggle", "wiggle", "scattered", "scattered_nowiggle", "imported")
OBSERVATIONS = ("default", "hours=4", "own")
NO_WIDTHS = {"hydrogen.line_width_scale": 0}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).with_name("run-0.1.0.tar.xz")) as file:
        file.extractall(folder, filter="data")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield folder


@pytest.fixture
def run(archive, tmp_path):
    return shutil.copytree(archive / "run", tmp_path / "run")


@pytest.fixture
def settings(archive):
    """With the changelog's step for going on with the hydrogen of 0.1.0."""
    return lambda **changes: pipeline.load_config(archive / "run.toml", NO_WIDTHS | changes)


def contents(folder, pattern="**/*"):
    return {file: file.read_bytes() for file in folder.glob(pattern) if file.is_file()}


def stamps(folder):
    patterns = ("data.zarr/**/c.*", "records/*/*/*", "models/*/*", "observations/*/*/*")
    return {file: file.stat().st_mtime_ns for one in patterns for file in folder.glob(one)}


def damage(folder):
    return {one.where: one.problem for one in verify(RunFolder.at(folder)).damage}


def stored_format(folder):
    root = json.loads((folder / "data.zarr" / "zarr.json").read_bytes())
    return root["attributes"]["wiggles_format"]


def assert_same_values(archive, folder, suites=SUITES, observations=OBSERVATIONS):
    readers = {
        "boxes": lambda suite, name: pipeline.open(folder, suite, name),
        "spectra": lambda suite, name: pipeline.open_spectra(folder, suite, name),
        "halos": lambda suite, seed: pipeline.open_halos(folder, int(seed), suite),
    }
    opened, expected = {}, np.load(archive / "values.npz")
    for key, old in expected.items():
        kind, suite, which, name = key.split("/")
        if suite not in suites or (kind != "halos" and which not in observations):
            continue
        if (kind, suite, which) not in opened:
            dataset = readers[kind](suite, which)
            if kind != "halos":
                dataset = dataset.sel(realization=expected[f"{kind}/{suite}/{which}/realization"])
            opened[kind, suite, which] = dataset
        new = opened[kind, suite, which][name].variable
        new = new.isel(dict.fromkeys("xyz", slice(0, None, 3)), "ignore").values
        if old.dtype.kind != "f":
            np.testing.assert_array_equal(new, old, key)
        else:
            # Cubes that are drawn again may round differently on another processor.
            is_drawn = name in ("noise", "observed", "observed_noisy")
            np.testing.assert_allclose(new, old, 1e-12, 2e-5 * is_drawn, err_msg=key, strict=True)
    assert opened


def test_a_read_only_copy_opens_with_the_same_values_and_verifies(archive, run):
    before, paths = contents(run), [run, *run.rglob("*")]
    for path in paths:
        path.chmod(path.stat().st_mode & ~0o222)
    try:
        assert_same_values(archive, run)
        assert pipeline.open_config(run, suite="scattered").hydrogen.scatter == 0.3
        assert pipeline.open(run).linear.std() > 1
        assert damage(run) == {}
        # Root may write anyway, so this shows that nothing was written.
        assert contents(run) == before and set(run.rglob("*")) == set(paths[1:])
    finally:
        for path in paths:
            path.chmod(path.stat().st_mode | 0o200)


@pytest.mark.parametrize("observation", OBSERVATIONS)
@pytest.mark.parametrize("case", Case)
def test_its_models_give_its_restored_cubes(archive, observation, case):
    for suite in ("wiggle", "imported"):
        box = pipeline.open(archive / "run", suite, observation).isel(realization=0)
        observed, noisy = box[case.variable("observed")], case is Case.NOISY
        restored = pipeline.restore(observed, archive / "run", noisy, observation)
        np.testing.assert_allclose(restored, box[case.variable("restored")], rtol=0, atol=1e-4)


def test_its_amplitude_correction_is_the_one_in_its_results(archive):
    from pipeline.api.runs import amplitude_correction

    results = json.loads((archive / "run" / "results.json").read_bytes())
    found = amplitude_correction(archive / "run", Case.NOISY, None)
    expected = results["amplitude_correction"]["noisy"]["above"]["coefficients"]
    np.testing.assert_allclose(found.above.coefficients, expected, 1e-9)


@pytest.mark.parametrize(
    "changes", [{}, {"noise.hours": 4}, {"training.model": "own_network:Net"}], ids=OBSERVATIONS
)
def test_repeating_a_command_redoes_nothing(archive, run, settings, changes, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(archive), prepend=os.pathsep)
    before = stamps(run)
    assert pipeline.run(settings(**changes), run).exists()
    added = {path.parts[-3].partition("-")[0] for path, _ in stamps(run).items() - before.items()}
    assert before.items() <= stamps(run).items() and added == {"trials", "errors", "trust"}
    assert (stored_format(run), damage(run)) == (FORMAT, {})


def test_hydrogen_with_line_widths_is_not_mixed_into_it(archive, run):
    before = contents(run)
    with pytest.raises(pipeline.WigglesError, match=r"--set hydrogen\.line_width_scale=0"):
        pipeline.run(archive / "run.toml", run)
    assert contents(run) == before


def test_without_line_widths_its_boxes_are_made_as_they_were(run, settings, run_here, tmp_path):
    again = run_here(settings(), tmp_path / "again", "simulate")
    for suite in ("nowiggle", "scattered"):
        new, old = (pipeline.open(folder, suite).delta_tb for folder in (again, run))
        # On another processor, rounding may move the odd halo to the next cell.
        assert (abs(new - old) > 1e-4).mean() < 0.01


def test_it_takes_a_suite_with_line_widths_and_a_wide_model(run, settings, run_here):
    more = {"suites.lines.hydrogen.line_width_scale": 1, "training.mocks": 16}
    run_here(settings(**more, **{"training.prior": "wide", "observation.name": "wide"}), run)
    lines, usual = (pipeline.open(run, suite, "wide") for suite in ("lines", "wiggle"))
    assert lines.delta_tb.std() < 0.9 * usual.delta_tb.std()
    assert lines.restored_noisy.notnull().all()


def test_its_boxes_with_a_velocity_dispersion_open_but_get_no_company(run, settings):
    root = run / "data.zarr" / "zarr.json"
    saved = json.loads(root.read_text())
    (suite,) = (one for one in saved["attributes"]["suites"] if one["name"] == "scattered")
    suite["config"]["hydrogen.velocity_dispersion"] = 30.0
    root.write_text(json.dumps(saved))
    assert pipeline.open(run, "scattered").delta_tb.std() > 0
    more = {"realizations.test": 2, "suites.scattered.hydrogen.velocity_dispersion": 30}
    with pytest.raises(pipeline.WigglesError, match=r"velocity_dispersion.*rename the suite"):
        pipeline.run(settings(**more), run)


def test_no_new_suite_is_paired_with_its_boxes_with_a_velocity_dispersion(run, settings):
    root = run / "data.zarr" / "zarr.json"
    saved = json.loads(root.read_text())
    for suite in saved["attributes"]["suites"]:
        suite["config"]["hydrogen.velocity_dispersion"] = 30.0
    root.write_text(json.dumps(saved))
    more = {"hydrogen.velocity_dispersion": 30, "suites.shifted.wiggle_shift": 1.01}
    with pytest.raises(pipeline.WigglesError, match="shifted boxes or their twins"):
        pipeline.run(settings(**more), run, "simulate")


def test_it_grows_by_a_test_seed_without_redoing_a_box(archive, run, settings):
    before = stamps(run)
    pipeline.run(settings(**{"realizations.test": 2}), run)
    assert before.items() < stamps(run).items()
    assert len(list(run.glob("models/*/model.pt"))) == 5
    results = json.loads((run / "results.json").read_bytes())["suites"]
    assert [results[name]["seeds"] for name in ("scattered", "imported")] == [
        [200_001, 200_002],
        [200_001],
    ]
    has_matter = pipeline.open(run, "scattered").matter.notnull().all(("x", "y", "z"))
    assert has_matter.values.tolist() == [False, True]
    assert_same_values(archive, run)
    assert damage(run) == {}


def test_its_interrupted_training_goes_on_from_its_checkpoint(
    run, settings, run_here, stored_model
):
    import torch

    (partial,) = run.glob("models/*.partial.pt")
    history = torch.load(partial, weights_only=True)["history"]
    run_here(settings(**{"training.steps": 600}), run, "train")
    model = stored_model(run, Case.NOISE_FREE, "steps=600")
    assert model.step == 600
    # With the very seconds that those steps took.
    assert model.history[: len(history)] == history != []


def test_what_it_has_lost_is_found_and_the_restorations_of_a_lost_model_are_redone(run, wiggles):
    shutil.rmtree(run / "records" / "wiggle" / "200001")
    shutil.rmtree(run / "models" / "noisy-75959734919f")
    shutil.rmtree(run / "data.zarr" / "_tables" / "calibration-35253b857369")
    (run / "data.zarr" / "imported" / "halos" / "table" / "zarr.json").unlink()
    (run / "report.html").unlink()
    assert len(damage(run)) == 5
    repaired = wiggles("verify", run, "--repair", env=os.environ | {"PYTHONPATH": sys.path[0]})
    assert repaired.returncode == 0, repaired.stderr
    assert damage(run) == {}
    assert pipeline.open_halos(run, 200_001, "imported").sizes["halo"] > 0
    for observation in OBSERVATIONS:
        box = pipeline.open(run, "scattered", observation).isel(realization=0)
        again = pipeline.restore(box.observed_noisy, run, True, observation)
        np.testing.assert_allclose(again, box.restored_noisy, rtol=0, atol=1e-4)


def test_its_own_network_is_watched_from_the_first_run_on(run, settings, run_here, monkeypatch):
    own = settings(**{"training.model": "own_network:Net", "observation.name": "own"})
    run_here(own, run)
    for user in ("campaign.request", "learning.checkpoint"):
        monkeypatch.setattr(f"pipeline.{user}.source_checksum", lambda *_: "edited")
    with pytest.raises(pipeline.WigglesError, match=r"training\.code"):
        run_here(own, run)
    with pytest.raises(pipeline.WigglesError, match="has changed since it was trained"):
        pipeline.restore(pipeline.open(run).observed[0], run, observation="own")


def edit_root(run, old, new):
    root = run / "data.zarr" / "zarr.json"
    assert old in root.read_text()
    root.write_text(root.read_text().replace(old, new))


def test_its_default_diameter_does_not_follow_to_another_array(run):
    assert pipeline.open_config(run).noise.dish_diameter == 15
    root = run / "data.zarr" / "zarr.json"
    root.write_text(re.sub(r'"noise.dish_table": {[^}]*},', "", root.read_text()))
    assert pipeline.open_config(run).noise.dish_diameter is None


def test_a_telescope_that_it_got_wrong_is_not_replaced_by_another(run):
    edit_root(run, '"noise.sample_seconds": 30.0', '"noise.sample_seconds": 599.0')
    folder = RunFolder.at(run)
    table = TelescopeTable(folder, load_manifest(folder).observation())
    assert "got wrong" in table.why_unmakeable()


def test_a_lost_manifest_is_named(run):
    (run / "data.zarr" / "zarr.json").unlink()
    with pytest.raises(pipeline.WigglesError, match=r"zarr\.json.*put it back"):
        pipeline.open(run)


KILLED_AT_EACH_STEP = """
import os, shutil, sys
import pipeline, pipeline.campaign.running

original, config = sys.argv[1], pipeline.load_config(sys.argv[2], {"hydrogen.line_width_scale": 0})

def mortal(function):
    def call(*arguments):
        if next(lives, None) is None:
            os.kill(os.getpid(), 9)
        return function(*arguments)
    return call

for step in range(1000):
    folder = shutil.copytree(original, f"killed-{step}", copy_function=os.link)
    if (child := os.fork()) == 0:
        lives = iter(range(step))
        os.fsync, os.replace, os.rename = map(mortal, (os.fsync, os.replace, os.rename))
        pipeline.run(config, folder, "simulate")
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -9:
        sys.exit(status)
"""


def test_its_conversion_survives_kill_9_at_every_step(archive, run, settings, tmp_path):
    command = [sys.executable, "-c", KILLED_AT_EACH_STEP, run, archive / "run.toml"]
    subprocess.run(command, cwd=tmp_path, check=True)
    # What else differs between two of them is only in the staging folder.
    states = {
        (stored_format(folder), (folder / "records" / "manifest.json").exists()): folder
        for folder in tmp_path.glob("killed-*")
    }
    assert set(states) == {(1, False), (1, True), (FORMAT, True)}
    for folder in states.values():
        assert damage(folder) == {}
        assert_same_values(archive, folder, ["scattered", "imported"], ["hours=4"])
        before = stamps(folder)
        pipeline.run(settings(), folder)
        assert before.items() <= stamps(folder).items() and stored_format(folder) == FORMAT
