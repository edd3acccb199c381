"""Making a run, and reading its amplitude correction."""

from pathlib import Path

from pipeline.analysis.amplitude import AmplitudeCorrection
from pipeline.api.arguments import ConfigLike, as_config
from pipeline.config.cases import Case
from pipeline.errors import WigglesError
from pipeline.store.manifest import load_manifest
from pipeline.store.paths import RunFolder
from pipeline.tasks.results import amplitude_corrections


def run(config: ConfigLike, directory: str | Path, until: str = "analyze") -> Path | None:
    """Do what `wiggles run` does, quietly, and return the report's path if there is one."""
    from pipeline.campaign.running import Watcher, run_campaign

    return run_campaign(as_config(config), RunFolder.at(directory), until, Watcher())


def amplitude_correction(
    directory: str | Path, case: Case, observation: str | None
) -> AmplitudeCorrection:
    """The c(k) of one of an observation's models."""
    folder = RunFolder.at(directory)
    corrections = amplitude_corrections(folder, load_manifest(folder).observation(observation))
    if (correction := corrections[case]) is None:
        raise WigglesError("the run has no amplitude correction, which needs validation boxes")
    return correction
