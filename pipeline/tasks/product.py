"""What a product declares. Running, planning, opening and verifying all follow from that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from pipeline import __version__
from pipeline.config.observations import Observation
from pipeline.config.suites import Suite
from pipeline.learning.posterior import Posterior
from pipeline.mesh.grid import DIMENSIONS
from pipeline.store.boxes import BoxGroup, Row
from pipeline.store.folders import Folder
from pipeline.store.manifest import Manifest
from pipeline.store.paths import RunFolder
from pipeline.store.records import DamageError, Place, Record
from pipeline.store.schema import Schema
from pipeline.store.tables import read_table, write_table

STAGES = ("simulate", "observe", "train", "analyze")
TASK_SECONDS = 0.2  # Of scheduling and storing, however small the product.

T = TypeVar("T")


@dataclass(frozen=True)
class Cost:
    """What making a product is predicted to take, on a server core of 2025."""

    core_seconds: float
    memory: float = 0
    """Bytes of arrays at the peak."""
    disk: float = 0
    """Bytes."""
    files: int = 0
    """With their folders."""


@dataclass(frozen=True)
class Lazy:
    """A variable of `pipeline.open`."""

    attributes: Mapping[str, str]
    read: Callable[[int], np.ndarray]
    """One seed's values."""
    dimensions: tuple[str, ...] = DIMENSIONS
    dtype: type = np.float32
    posterior: Callable[[int], Posterior | None] | None = None
    """That of one seed's restored cube."""


@dataclass(frozen=True, eq=False)
class Product(ABC):
    """One thing that a run holds, and the task that makes it."""

    kind: ClassVar[str]
    """Its name in the progress, the plan and the logs."""
    stage: ClassVar[str]
    is_intermediate: ClassVar[bool] = False
    """Made only for products that need it and are not yet made themselves."""
    follows_inputs: ClassVar[bool] = False
    """Made again if what it needs has changed. A box or a model is not: it remains a fair sample
    when its inputs are made again with other rounding."""
    is_quick: ClassVar[bool] = False
    """Not worth starting a cluster for."""
    uses_torch: ClassVar[bool] = False
    trains: ClassVar[bool] = False
    """Runs on the trainer's worker."""

    run: RunFolder

    @classmethod
    def of(cls, run: RunFolder, manifest: Manifest) -> Iterable[Self]:
        """Those that a manifest asks for. Any others exist only as the needs of something else."""
        return ()

    @classmethod
    def variables(
        cls, run: RunFolder, suite: Suite, observation: Observation | None
    ) -> dict[str, Lazy]:
        """What this kind of product adds to `pipeline.open`."""
        return {}

    @property
    @abstractmethod
    def place(self) -> Place:
        """Where it is kept. Its address follows from the settings that it depends on."""

    @property
    @abstractmethod
    def cost(self) -> Cost: ...

    @abstractmethod
    def make(self) -> dict[str, Any] | None:
        """Fill the place, and return at most a little news. This may run twice, even at once."""

    def needs(self) -> Sequence["Product"]:
        return ()

    def sources(self) -> Sequence["Product"]:
        """Those of its needs that decide its values."""
        return self.needs()

    def check(self) -> None:
        """Refuse, before any work starts, what would keep this from being made."""
        return

    def why_unmakeable(self) -> str | None:
        """What the user must do instead, if no task can make it."""
        return None

    def is_discarded(self) -> bool:
        """Whether the user has deleted it on purpose, so that its absence is no damage."""
        return False

    @property
    def subject(self) -> str:
        """The suite, model or observation that it is for."""
        return ""

    @property
    def label(self) -> str:
        return f"{self.kind} {self.subject}".strip()

    @property
    def core_seconds(self) -> float:
        return TASK_SECONDS + self.cost.core_seconds

    def provenance(self, checksum: str = "", **facts: Any) -> Record:
        """The record to store with it."""
        places = (need.place for need in self.needs())
        inputs = {place.address: place.record().checksum for place in places if place.exists()}
        return Record(__version__, inputs, checksum, facts)

    def staleness(self) -> str | None:
        """Why what is stored no longer follows from its inputs."""
        if not self.follows_inputs:
            return None
        # Damage is for `verify` to report, and is no reason to throw this away.
        with suppress(DamageError):
            made_from = self.place.record().inputs
            for place in (need.place for need in self.sources() if need.place.exists()):
                now = place.record()
                if made_from is None:
                    # Format 1 recorded no inputs, so they hold for as long as they are as old.
                    has_changed = now.release is not None
                else:
                    has_changed = made_from.get(place.address, now.checksum) != now.checksum
                if has_changed:
                    return f"it was made from an earlier {place.address}"
        return None

    def is_current(self) -> bool:
        return self.place.exists() and not self.staleness()


@dataclass(frozen=True, eq=False)
class TableProduct(Product, Generic[T]):
    """A dataclass of arrays and numbers, which many boxes share."""

    content: ClassVar[type]

    @property
    @abstractmethod
    def key(self) -> str:
        """A digest of just the settings that it depends on."""

    @abstractmethod
    def compute(self) -> T: ...

    @property
    def place(self) -> Folder:
        return Folder(self.run, self.run.tables / self.key)

    @property
    def label(self) -> str:
        return self.key

    def make(self) -> None:
        with self.place.writing(self.provenance()) as folder:
            write_table(folder, self.compute())

    def load(self) -> T:
        return read_table(self.place.checked(), self.content)

    def load_or_compute(self) -> T:
        return self.load() if self.place.exists() else self.compute()


@dataclass(frozen=True, eq=False)
class BoxProduct(Product):
    """One realization's row in a group of arrays."""

    suite: Suite
    seed: int

    @property
    @abstractmethod
    def group(self) -> BoxGroup: ...

    @abstractmethod
    def schema(self) -> Schema:
        """Of the whole group."""

    @property
    def place(self) -> Row:
        return self.group.row(self.seed)

    @property
    def subject(self) -> str:
        return self.suite.name

    @property
    def label(self) -> str:
        return f"{self.kind} {self.subject} seed {self.seed}"


def import_advice(suite: Suite) -> str | None:
    return f"the suite {suite.name} was imported, so import it again" if suite.imported else None


def read_or_nan(
    group: BoxGroup, name: str, seeds: frozenset[int], shape: tuple[int, ...], seed: int
) -> np.ndarray:
    """A cube that only some `seeds` have."""
    return group.row(seed).read(name) if seed in seeds else np.full(shape, np.nan, np.float32)
