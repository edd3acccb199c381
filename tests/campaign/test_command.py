import json
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

import pipeline
from pipeline.analysis.results import concerns
from pipeline.campaign import running
from pipeline.campaign.costs import whole_budget
from pipeline.cli import app


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["demo", "--set", "box.partcles=64"], "the nearest is box.particles"),
        (["demo", "--set", "noise.hours=-1"], "noise.hours"),
        (["absent.toml"], "absent.toml is neither a file nor a preset"),
        (["demo", "--until", "later"], "no stage 'later'"),
        (["demo", "--set", "box.redshift=4"], "below SKA-Mid's bands"),
        (["production", "--set", "cluster.memory=4GB"], "but a task needs"),
        (
            ["production", "--set=cluster.kind=slurm", "--set=cluster.walltime=20s"],
            "one task takes",
        ),
    ],
)
def test_bad_input_gets_one_line_before_any_work(wiggles, tmp_path, arguments, cause):
    result = wiggles("run", *arguments, "--out", tmp_path / "run")
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert cause in line
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"realizations.train": 0}, "nothing to train on"),
        ({"foreground.k_min": 5}, "no mode"),
        ({"training.model": "absent:Net"}, "No module named 'absent'"),
    ],
)
def test_a_run_that_could_not_finish_does_not_start(tiny_config, tmp_path, change, cause):
    with pytest.raises(pipeline.WigglesError, match=cause):
        pipeline.run(tiny_config(**change), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "change",
    [
        "training.model=absent:Net",
        "foreground.k_min=5",
        "cosmology.power_table=flat.txt",
        "noise.dish_table=flat.txt",
    ],
)
def test_plan_refuses_what_run_does_in_the_same_words(tmp_path, monkeypatch, change):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flat.txt").write_text("".join(f"{10 ** (n / 10)} 1\n" for n in range(-40, 20)))
    planned, run = (
        CliRunner().invoke(app, [*command, "demo", f"--set={change}"]).exception
        for command in (["plan"], ["run", "--out=run"])
    )
    assert isinstance(planned, pipeline.WigglesError) and str(planned) == str(run)


def test_plan_shows_the_scripts_of_a_batch_system_that_is_absent_and_then_refuses(monkeypatch):
    monkeypatch.setenv("PATH", "")
    outcome = CliRunner().invoke(app, ["plan", "demo", "--set=cluster.kind=pbs"])
    assert "#PBS" in outcome.output and "197 dishes of 15 m" in outcome.output
    assert "qsub is not on the PATH" in str(outcome.exception)


def test_a_run_whose_results_are_bad_says_so_last(
    tiny_run, tmp_path, tiny_config, tiny_arguments, monkeypatch
):
    results = json.loads((tiny_run / "results.json").read_bytes())
    for case in ("noise_free", "noisy"):
        bins = results["suites"]["wiggle"][case]["coarse_bins"]
        bins["correlation"] = [0.9] * len(bins["k"])
    assert concerns(results) == []
    results["validation"][0]["verdict"] = "FAIL"
    bins["correlation"][0] = -0.2
    folder = shutil.copytree(tiny_run, tmp_path / "run")
    monkeypatch.setattr(running, "concerns", lambda _: concerns(results))
    output = CliRunner().invoke(app, ["run", "demo", f"--out={folder}", *tiny_arguments()]).output
    failed, useless, _ = output.splitlines()[-3:]
    assert failed.startswith("Warning: The validation failed: Share of the wiggles")
    assert "noisy model does not restore the wiggle suite: r falls to -0.20" in useless
    with pytest.warns(UserWarning, match="validation failed|does not restore"):
        pipeline.run(tiny_config(), folder)


def test_the_plan_allows_for_a_suites_finer_mesh():
    plain, fine = (
        whole_budget(pipeline.load_config("production", more))
        for more in ({}, {"suites.fine.box.mesh_factor": 4})
    )
    more = fine.simulation_memory - plain.simulation_memory
    assert more == pytest.approx(4 * (2048**3 - 1024**3), 0.01)
    assert fine.needs().box_memory >= fine.simulation_memory
    assert fine.needs().box_core_seconds > plain.needs().box_core_seconds


def test_the_plan_allows_for_a_unets_tiles():
    budget = whole_budget(pipeline.load_config("workstation", {"training.model": "unet"}))
    # As in docs/performance.md.
    assert 5.8e9 < budget.needs().box_memory < 7e9
    # The longest task is the imprint's four restorations, and a test box has two.
    assert budget.needs().box_core_seconds == pytest.approx(2 * 246, 0.2)


def test_too_little_disk_is_refused(tiny_config, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1_000_000))
    with pytest.raises(pipeline.WigglesError, match=r"the run needs .* free"):
        pipeline.run(tiny_config(), tmp_path / "run")


@pytest.mark.parametrize("command", [["run", "demo", "--out"], ["status"], ["verify"]])
def test_a_directory_that_holds_something_else_is_left_alone(wiggles, tmp_path, command):
    (tmp_path / "thesis.tex").touch()
    result = wiggles(*command, tmp_path)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert str(tmp_path) in line
    assert [file.name for file in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_store_from_a_later_version_is_refused(tiny_run, tmp_path):
    folder = shutil.copytree(tiny_run, tmp_path / "run")
    root = json.loads((folder / "data.zarr" / "zarr.json").read_text())
    root["attributes"]["wiggles_format"] += 1
    (folder / "data.zarr" / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(pipeline.WigglesError, match="later wiggles"):
        pipeline.open(folder)


def test_status_counts_each_stage_and_suite(wiggles, tiny_run):
    status = json.loads(wiggles("status", tiny_run, "--json").stdout)
    done = {(row["stage"], row["suite"]): row["done"] for row in status["stages"]}
    assert (status["state"], done["simulate", "nowiggle"], done["restore", "wiggle"]) == (
        "finished",
        6,
        2,
    )
    assert status["losses"]["noisy"][-1]["step"] == 20


def test_help_and_status_load_nothing_heavy(tiny_run):
    for arguments in (["--help"], ["status", tiny_run]):
        command = [sys.executable, "-X", "importtime", "-m", "pipeline.cli", *arguments]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        loaded = set(re.findall(r"\| +(\w+)$", log, re.MULTILINE))
        assert "typer" in loaded
        assert not loaded & {"torch", "numba", "xarray", "distributed", "numpy"}


def test_the_plan_bounds_a_real_runs_files_and_disk(tiny_run, tiny_config):
    budget, paths = whole_budget(tiny_config()), list(tiny_run.rglob("*"))
    assert len(paths) == pytest.approx(budget.files, 0.25)
    assert sum(path.stat().st_size for path in paths if path.is_file()) < sum(budget.disk.values())
    assert whole_budget(pipeline.load_config("production")).files < 10_000


def test_plan_shows_the_job_scripts_and_writes_nothing(wiggles, tmp_path):
    options = ["--set=cluster.kind=slurm", "--set=cluster.account=0042"]
    result = wiggles("plan", "production", *options, cwd=tmp_path)
    assert result.stdout.count("#SBATCH -A 0042") == 2
    assert not list(tmp_path.iterdir())
