"""What a list of products will take, from the cost that each declares."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from pipeline.campaign.graph import Graph, asked_for, by_group, goals_among
from pipeline.campaign.request import request_of
from pipeline.cluster.sizing import Needs
from pipeline.config import Config
from pipeline.config.loading import with_overrides
from pipeline.store.manifest import Manifest
from pipeline.store.paths import NOWHERE
from pipeline.tasks.product import STAGES, Product

# Bytes. A worker holds Python, dask, numba and their libraries, and torch once it has used it.
WORKER_MEMORY, TORCH_MEMORY = 380e6, 450e6
FILES_PER_GROUP, FILES_PER_RUN = 40, 30


class Budget:
    def __init__(self, config: Config, products: Sequence[Product]) -> None:
        self._config, self._products = config, products
        self._costs = {product: product.cost for product in products}

    @property
    def boxes(self) -> int:
        """To be simulated. Some may need only their matter, and others only their hydrogen."""
        kinds = Counter(product.kind for product in self._products)
        return max(kinds["simulate"], kinds["matter"])

    @property
    def simulation_memory(self) -> int:
        return int(WORKER_MEMORY + self._peak(lambda one: one.stage == "simulate"))

    @property
    def restoration_memory(self) -> int:
        return int(WORKER_MEMORY + TORCH_MEMORY + self._peak(lambda one: one.stage == "analyze"))

    @property
    def worker_memory(self) -> int:
        torch = TORCH_MEMORY if any(product.uses_torch for product in self._products) else 0
        return int(WORKER_MEMORY + torch + self._peak(lambda one: not one.trains))

    @property
    def trainer_memory(self) -> int:
        if not (peak := self._peak(lambda one: one.trains)):
            return int(WORKER_MEMORY)
        return int(self._config.training.processes * (WORKER_MEMORY + TORCH_MEMORY + peak))

    @property
    def disk(self) -> dict[str, float]:
        """Bytes, by kind of product."""
        sizes: dict[str, float] = defaultdict(float)
        for product, cost in self._costs.items():
            sizes[product.kind] += cost.disk
        return sizes

    @property
    def files(self) -> int:
        groups = FILES_PER_GROUP * len(list(by_group(self._products)))
        return FILES_PER_RUN + groups + sum(cost.files for cost in self._costs.values())

    @property
    def core_hours(self) -> dict[str, float]:
        """By stage."""
        hours: dict[str, float] = defaultdict(float)
        for product in self._products:
            hours[product.stage] += product.core_seconds / 3600
        return hours

    def needs(self) -> Needs:
        longest, segment = (
            max((one.core_seconds for one in self._products if one.trains == trains), default=0)
            for trains in (False, True)
        )
        # A trainer with its own queue or directives may have a GPU, of unknown speed.
        trainer, training = self._config.cluster.trainer, self._config.training
        if training.device != "cpu" and (trainer.queue or trainer.directives):
            segment = 0
        # Each model's training is a chain, so all its tasks are work for one worker.
        tasks = len({one.subject if one.trains else one for one in self._products})
        on_cuda = 0 if training.device == "cpu" else training.processes
        return Needs(self.worker_memory, self.trainer_memory, longest, tasks, segment, on_cuda)

    def _peak(self, counts: Callable[[Product], bool]) -> float:
        return max((cost.memory for one, cost in self._costs.items() if counts(one)), default=0)


def whole_budget(config: Config) -> Budget:
    """Of all that a configuration asks for, in a new directory."""
    # A new directory has no imported suite to train on.
    config = with_overrides(config, {"training.suite": None})
    products = asked_for(NOWHERE, request_of(NOWHERE, Manifest(), config, STAGES[-1]))
    return Budget(config, Graph(products).pending(goals_among(products), stored=set()))
