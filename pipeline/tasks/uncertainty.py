"""A model's errors and its trust check, which are fitted to its trials."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeVar

from pipeline.config.cases import Case
from pipeline.config.keys import digest
from pipeline.config.observations import Observation
from pipeline.learning.posterior import ErrorModel
from pipeline.learning.trained import Trained
from pipeline.learning.trials import Trials
from pipeline.learning.trust import TrustModel
from pipeline.store.manifest import Manifest
from pipeline.store.paths import RunFolder
from pipeline.tasks.imprint import ImprintTable
from pipeline.tasks.model import Model
from pipeline.tasks.product import Cost, Product, TableProduct
from pipeline.tasks.trials import TrialTable

T = TypeVar("T")

# So that a loop over cubes does not fit them again for each.
_UNSTORED: dict[tuple[str, str], tuple[ErrorModel, TrustModel]] = {}


@dataclass(frozen=True, eq=False)
class _Fitted(TableProduct[T]):
    stage = "train"
    follows_inputs = uses_torch = True

    model: Model

    @classmethod
    def of(cls, run: RunFolder, manifest: Manifest) -> Iterator[Self]:
        return (cls(run, model) for model in Model.of(run, manifest))

    @cached_property
    def key(self) -> str:
        return f"{self.kind}-{digest({'trials': [table.key for table in self._tables]})}"

    @property
    def subject(self) -> str:
        return self.model.subject

    def needs(self) -> list[TrialTable]:
        return self._tables

    @property
    def cost(self) -> Cost:
        return Cost(3 + 0.4 * len(self._tables), 1e8 + 4e6 * len(self._tables), 3e5, files=19)

    @abstractmethod
    def fit(self, trials: Trials) -> T: ...

    def compute(self) -> T:
        return self.fit(self.trials())

    def trials(self) -> Trials:
        return Trials.joined([table.load_or_compute() for table in self._tables])

    @cached_property
    def _tables(self) -> list[TrialTable]:
        return TrialTable.for_model(self.model)


class ErrorTable(_Fitted[ErrorModel]):
    kind, content = "errors", ErrorModel

    def fit(self, trials: Trials) -> ErrorModel:
        from pipeline.learning.fitting import fit_errors

        return fit_errors(trials)


class TrustTable(_Fitted[TrustModel]):
    kind, content = "trust", TrustModel

    def fit(self, trials: Trials) -> TrustModel:
        from pipeline.learning.fitting import fit_trust

        return fit_trust(trials)


def parts_of_model(run: RunFolder, observation: Observation, case: Case) -> list[Product]:
    model = Model.serving(run, observation, case)
    imprints = ImprintTable.if_any(run, observation, case)
    return [model, *imprints, ErrorTable(run, model), TrustTable(run, model)]


def load_trained(run: RunFolder, observation: Observation, case: Case) -> Trained:
    """What a run from an earlier release lacks is worked out from its boxes."""
    model = Model.serving(run, observation, case)
    imprints = ImprintTable.if_any(run, observation, case)
    checkpoint, errors, trust = model.load(), ErrorTable(run, model), TrustTable(run, model)
    imprint = imprints[0].load_or_compute() if imprints else None
    if errors.place.exists() and trust.place.exists():
        return Trained(observation.config, checkpoint, imprint, errors.load(), trust.load())
    if (key := (errors.key, checkpoint.checksum())) not in _UNSTORED:
        trials = errors.trials()
        _UNSTORED[key] = errors.fit(trials), trust.fit(trials)
    return Trained(observation.config, checkpoint, imprint, *_UNSTORED[key])
