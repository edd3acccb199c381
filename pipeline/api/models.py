"""What users name as a MODEL: a run's directory, a model's file, or `default`."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.config import Config
from pipeline.config.cases import Case
from pipeline.config.observations import Observation
from pipeline.errors import WigglesError
from pipeline.learning.model_file import DEFAULT, ModelFile
from pipeline.learning.record import record_of
from pipeline.learning.trained import Trained
from pipeline.store.manifest import load_manifest
from pipeline.store.paths import RunFolder, as_path
from pipeline.tasks.uncertainty import load_trained


@dataclass(frozen=True)
class RunModels:
    run: RunFolder
    observation: Observation

    @property
    def config(self) -> Config:
        return self.observation.config

    @property
    def record(self) -> dict[str, str]:
        return record_of(self.trained(Case.NOISY))

    def trained(self, case: Case) -> Trained:
        return load_trained(self.run, self.observation, case)


Models = RunModels | ModelFile


def open_models(model: str | Path, observation: str | None = None) -> Models:
    """A file or directory that is named `default` comes before the model that ships."""
    path = as_path(model)
    if model == "default" and not path.exists():
        path = DEFAULT
    if not path.exists():
        raise WigglesError(
            f"there is no {path}: name a run's directory, a model's file, or default"
        )
    if path.is_dir():
        run = RunFolder.at(path)
        return RunModels(run, load_manifest(run).observation(observation))
    if observation is not None:
        raise WigglesError(f"{model} is not a run, so it has no observation to choose")
    return ModelFile(path)
