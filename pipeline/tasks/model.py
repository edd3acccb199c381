"""A trained restorer. Its training is a chain of short tasks, each from one checkpoint to the next.

torch is imported late, so that neither the coordinator nor a simulation worker pays for it.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from pipeline.config.cases import Case
from pipeline.config.keys import digest
from pipeline.config.observations import Observation
from pipeline.errors import WigglesError
from pipeline.learning.costs import training_step
from pipeline.learning.schedule import boxes_in_use, checkpoint_before
from pipeline.store.files import publish_file, staged
from pipeline.store.folders import Folder
from pipeline.store.manifest import Manifest
from pipeline.store.paths import RunFolder
from pipeline.store.records import DamageError
from pipeline.tasks.mocks import MockTable, fit_regression
from pipeline.tasks.product import Cost, Product
from pipeline.tasks.telescope import TelescopeTable
from pipeline.tasks.training_boxes import TrainingBoxes, at_each_redshift, needs_of

if TYPE_CHECKING:
    from pipeline.learning.checkpoint import Checkpoint

FILE = "model.pt"
# How the names of the folders in models/ start.
PREFIXES = {Case.NOISE_FREE: "clean", Case.NOISY: "noisy"}
NOISE_LEVEL = ("noise.hours", "noise.system_temperature", "noise.aperture_efficiency")
PREFETCH_BYTES = 50e6


@dataclass(frozen=True, eq=False)
class Model(Product):
    kind, stage = "train", "train"
    uses_torch = trains = True

    observation: Observation
    case: Case
    stop: int | None = None
    """For a link of the chain before its last, the step that it trains up to."""

    @classmethod
    def of(cls, run: RunFolder, manifest: Manifest) -> Iterator[Self]:
        for observation in manifest.observations.values():
            models = (cls.serving(run, observation, case) for case in Case)
            yield from {model.case: model for model in models}.values()

    @classmethod
    def serving(cls, run: RunFolder, observation: Observation, case: Case) -> Self:
        """A mosaic's one model serves every depth, and so both cases."""
        return cls(run, observation, Case.NOISY if observation.config.telescope.is_mosaic else case)

    @cached_property
    def key(self) -> str:
        # Validation boxes are only looked at, and without noise its level does not matter.
        unused = ["realizations.validation", *(NOISE_LEVEL if self.case is Case.NOISE_FREE else ())]
        settings = self.observation.training_settings()
        used = {key: x for key, x in settings.items() if key not in unused}
        return f"{PREFIXES[self.case]}-{digest(used)}"

    @property
    def place(self) -> Folder:
        # An earlier link's stays empty. It only advances the checkpoint that the links share.
        name = self.key if self.stop is None else f"{self.key} until step {self.stop}"
        return Folder(self.run, self.run.models / name)

    @property
    def subject(self) -> str:
        return self.case.value

    @property
    def label(self) -> str:
        return f"{self.kind} {self.subject} step {self._last_step}"

    def needs(self) -> list[Product]:
        config, start = self.observation.config, checkpoint_before(self._last_step)
        train = self._boxes.train
        before, by_now = (
            boxes_in_use(config.training, step - 1, len(train)) for step in (start, self._last_step)
        )
        earlier = [replace(self, stop=start)] if start else []
        if start and self.stop is not None:
            return [*earlier, *needs_of(train[before:by_now])]
        # The last link names every box again, since its record is the model's.
        boxes = needs_of([*self._boxes.validation, *train[:by_now]])
        mocks = self._mocks if self.stop is None else []
        return [*earlier, TelescopeTable(self.run, self.observation), *boxes, *mocks]

    @property
    def cost(self) -> Cost:
        config = self.observation.config
        step = training_step(config)
        steps = self._last_step - checkpoint_before(self._last_step)
        seconds = steps * step.seconds * config.training.processes
        disk, files = (1e6, 4) if self.stop is None else (0, 0)
        return Cost(seconds, PREFETCH_BYTES + step.memory, disk, files)

    def make(self) -> dict[str, Any]:
        from pipeline.learning.checkpoint import Checkpoint
        from pipeline.learning.ranks import train_on_ranks
        from pipeline.learning.training import begin

        config, partial = self.observation.config, self.run.models / f"{self.key}.partial.pt"
        boxes, validation = self._boxes.train, self._boxes.validation
        try:
            checkpoint = Checkpoint.load(partial)
            # The device is the one setting that may change between attempts.
            checkpoint.settings = config.training.completed()
        except (FileNotFoundError, WigglesError):
            telescope = TelescopeTable(self.run, self.observation).load()
            checkpoint = begin(config.training, telescope, self.case, boxes)
            checkpoint.code = self.observation.code
        if checkpoint.step < self._last_step:
            checkpoint = train_on_ranks(checkpoint, self._last_step, boxes, validation)
            if self.stop is None:
                if mocks := self._mocks:
                    checkpoint.prior = config.prior
                    checkpoint.regression = fit_regression(mocks, self.case)
                with self.place.writing(self.provenance(checkpoint.checksum())) as folder:
                    checkpoint.save(folder / FILE)
                partial.unlink(missing_ok=True)
            else:
                with staged(self.run.staging) as folder:
                    checkpoint.save(folder / FILE)
                    publish_file(folder / FILE, partial)
        return {"history": checkpoint.history}

    def load(self) -> "Checkpoint":
        from pipeline.learning.checkpoint import Checkpoint

        if not self.place.exists():
            raise WigglesError(f"the observation {self.observation.name} has no trained model yet")
        checkpoint = Checkpoint.load(self.place.checked() / FILE)
        # Observations may share a model, whose own telescope is then that of the first.
        telescope = TelescopeTable(self.run, self.observation).load()
        return replace(
            checkpoint, telescope=telescope, code=checkpoint.code or self.observation.code
        )

    def is_of_format_1(self) -> bool:
        with suppress(DamageError):
            return self.place.exists() and self.place.record().release is None
        return False

    @property
    def _last_step(self) -> int:
        return self.stop or self.observation.config.training.steps

    @cached_property
    def _boxes(self) -> TrainingBoxes:
        own = TrainingBoxes.of(self.run, self.observation)
        return TrainingBoxes(own.suite, *map(at_each_redshift, (own.train, own.validation)))

    @property
    def _mocks(self) -> list[MockTable]:
        return MockTable.for_boxes(self.run, self.observation, self._boxes.train)
