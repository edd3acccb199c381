import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

import pipeline
from pipeline.campaign import running
from pipeline.campaign.executor import must_make
from pipeline.halos.rockstar import find_executable
from pipeline.numerics.threads import use_threads
from pipeline.store.manifest import load_manifest
from pipeline.store.paths import RunFolder
from pipeline.tasks.hydrogen import HydrogenBox
from pipeline.tasks.model import Model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
TINY = {
    "box.particles": 32,
    "box.size": 64.0,
    "realizations.train": 3,
    "realizations.validation": 1,
    "realizations.test": 2,
    "hydrogen.calibration_boxes": 2,
    "training.steps": 20,
    "training.mocks": 32,
    "training.rounds": 3,
    "training.device": "cpu",
    "cluster.workers": 1,
    "cluster.threads": 1,
    "cluster.dashboard_port": 0,
}


@pytest.fixture(scope="session")
def require():
    """Skip a test whose outside dependency is absent, except in CI, where that is a failure."""

    def check(present, what):
        if not present:
            stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            stop(f"{what} is not available")

    return check


@pytest.fixture(scope="session")
def reference(require):
    """The folder of other programs' outputs."""
    folder = ROOT.parent / "shared" / "reference"
    require(folder.is_dir(), folder)
    return folder


@pytest.fixture(scope="session")
def slurm(require):
    """A real one-node SLURM on loopback, with the partitions `main` and `gpu`."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    require(all(shutil.which(x, path=path) for x in ("slurmctld", "slurmd", "munged")), "SLURM")
    sandbox = ROOT / "deploy" / "slurm-sandbox.sh"
    # munge wants a short path that everyone may traverse, which pytest's own folders are not.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, pytest.MonkeyPatch.context() as patch:
        # Below the range of outgoing ports, and apart from another session's.
        patch.setenv("SANDBOX_PORT", str(20000 + os.getpid() % 5000 * 2))
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        subprocess.run([sandbox, "start", folder], check=True)
        try:
            yield
        finally:
            subprocess.run([sandbox, "stop", folder], check=True)


@pytest.fixture(scope="session")
def tiny_config():
    """Make a configuration that runs in seconds: `tiny_config(**{"noise.hours": 4})`."""
    return lambda **overrides: pipeline.load_config("demo", TINY | overrides)


@pytest.fixture(scope="session")
def tiny_arguments():
    """The same settings for the command line."""
    return lambda **overrides: [f"--set={key}={value}" for key, value in (TINY | overrides).items()]


@pytest.fixture(scope="session")
def wiggles():
    """Run the command, and return the finished process."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "pipeline.cli", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, **options)

    return run


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory, wiggles, tiny_arguments):
    """A finished run, from a single one-thread worker. Tests must not change it."""
    folder = tmp_path_factory.mktemp("tiny") / "run"
    result = wiggles("run", "demo", "--out", folder, *tiny_arguments())
    assert result.returncode == 0, result.stderr
    return folder


@pytest.fixture(scope="session")
def rockstar(require):
    """The real program's path."""
    try:
        return find_executable()
    except pipeline.WigglesError:
        return require(False, "Rockstar (make rockstar)")


@pytest.fixture(scope="session")
def run_here():
    """Make a campaign's products in this process, in order, which saves starting a cluster.

    The report, which is slow to draw, is left out unless it is asked for.
    """

    def run(config, folder, until="analyze", report=False):
        def in_order(run, config, done, pending, watcher):
            for product in pending:
                if (report or product.kind not in ("report", "publish")) and must_make(product):
                    product.make()

        with pytest.MonkeyPatch.context() as patch, use_threads(config.cluster.threads):
            patch.setattr(running, "_on_cluster", in_order)
            patch.setattr(running, "_concerns", lambda folder: [])
            pipeline.run(config, folder, until)
        return Path(folder).resolve()

    return run


@pytest.fixture(scope="session")
def true_box():
    """One true cube of a run, as the product that holds it."""

    def find(folder, seed, suite="nowiggle"):
        run = RunFolder.at(folder)
        return HydrogenBox(run, load_manifest(run).suite(suite), seed)

    return find


@pytest.fixture(scope="session")
def stored_model():
    def load(folder, case, observation=None):
        run = RunFolder.at(folder)
        return Model.serving(run, load_manifest(run).observation(observation), case).load()

    return load
