"""Training samples: crops of true cubes, turned at random, with fresh noise.

Under a perfect mask a crop is treated as a small periodic box. Under a mosaic it is a long block,
seen by a survey that is drawn at random.

Sample i is the same whenever and wherever it is drawn, so an interrupted training resumes exactly.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, Protocol

import numpy as np

from pipeline.config.cases import Case
from pipeline.errors import WigglesError
from pipeline.instrument.coverage import Coverage
from pipeline.instrument.imagined import imagined_observation
from pipeline.instrument.mosaic import Mosaic
from pipeline.instrument.telescope import Telescope
from pipeline.learning.schedule import FIRST_BOXES
from pipeline.mesh.grid import Shape
from pipeline.numerics.threads import thread_count, thread_pool

# Crops come from blocks of whole Zarr chunks, so that one read serves several.
CHUNK, BLOCK = 64, 128

Region = tuple[slice, ...]


class Sky(NamedTuple):
    delta_tb: np.ndarray
    """In mK, like the next."""
    mean_tb: float
    brightness: float = 1.0
    """The T̄_b that is expected of its hydrogen and redshift, over that of the run's own."""
    point: np.ndarray = np.zeros(0)
    """Of the prior, if its hydrogen was drawn from that."""
    telescope: Telescope | None = None
    """What observes it, if not the run's own."""


Block = Callable[[Region, int], Sky]
"""Gives a region of itself. Hydrogen that is painted afresh follows from the number, a seed."""


class TrueBox(Protocol):
    @property
    def mean_tb(self) -> float:
        """With the run's own hydrogen, in mK."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def read(self, region: Region) -> Block: ...


class Sample(NamedTuple):
    pair: np.ndarray
    """The truth and the data, as T_b/T̄_b − 1. A perfect mask has yet to be applied to the data."""
    mean_tb: float
    """That T̄_b, in mK."""
    point: np.ndarray
    coverage: Coverage | None


def crop_shape(crop: int, box_side: int, telescope: Telescope) -> Shape:
    """The sides are multiples of 4 like the setting, for models that halve their grid twice."""
    # The filter costs a short band more, so a mosaic's samples are four times as deep as wide.
    sides = (2 / 3, 2 / 3, 8 / 3) if isinstance(telescope, Mosaic) else (1, 1, 1)
    return tuple(min(round(crop * side), box_side) // 4 * 4 for side in sides)


def mean_of_first(boxes: Sequence[TrueBox]) -> float:
    """The T̄_b in mK of the boxes that training starts on."""
    if not (mean_tb := float(np.mean([box.mean_tb for box in boxes[:FIRST_BOXES]]))) > 0:
        raise WigglesError("the training boxes hold no hydrogen")
    return mean_tb


def random_block(box: TrueBox, side: int, random: np.random.Generator) -> Block:
    # Boxes to train on are cubes.
    cells = box.shape[0]
    corner = random.choice([*range(0, cells - side, CHUNK), cells - side], 3)
    return box.read(region_at(corner, (side,) * 3))


@dataclass
class Sampler:
    boxes: Sequence[TrueBox]
    boxes_in_use: Callable[[int], int] | None
    """How many of them a sample of a given number may come from, if not all."""
    shape: Shape
    mean_tb: float
    telescope: Telescope
    case: Case
    seed: int
    crops_per_block: int
    waited: float = 0.0
    """Seconds for which a consumer has waited."""

    def draw(self, numbers: Sequence[int]) -> Iterator[Sample]:
        """They are prepared ahead on threads."""
        ahead: deque[Future[list[Sample]]] = deque()
        with thread_pool() as pool:
            for block, group in groupby(numbers, lambda number: number // self.crops_per_block):
                ahead.append(pool.submit(self.from_block, block, list(group)))
                if len(ahead) > thread_count():
                    yield from self._wait(ahead.popleft())
            for future in ahead:
                yield from self._wait(future)

    def from_block(self, block: int, numbers: list[int]) -> list[Sample]:
        first = block * self.crops_per_block
        box = self.boxes[
            block % (self.boxes_in_use(first) if self.boxes_in_use else len(self.boxes))
        ]
        side = min(box.shape[0], max(BLOCK, self.shape[0] + CHUNK, self.shape[2]))
        contents = random_block(box, side, np.random.default_rng([self.seed, 0, block]))
        return [self._sample(contents, side, number) for number in numbers]

    def _wait(self, future: Future[list[Sample]]) -> list[Sample]:
        start = time.perf_counter()
        samples = future.result()
        self.waited += time.perf_counter() - start
        return samples

    def _sample(self, block: Block, side: int, number: int) -> Sample:
        random = np.random.default_rng([self.seed, 1, number])
        corner = random.integers(side + 1 - np.array(self.shape))
        # The line of sight is special, so only x and y may trade places.
        flips, axes = np.flatnonzero(random.integers(2, size=3)), (*random.permutation(2), 2)
        sky = block(region_at(corner, self.shape), int(random.integers(2**62)))
        crop = np.flip(sky.delta_tb, tuple(flips)).transpose(axes)
        mean_tb = self.mean_tb * sky.brightness
        pair = np.stack([crop, crop]) + np.float32(sky.mean_tb - mean_tb)
        coverage, stream = None, f"training {self.seed}"
        if isinstance(telescope := sky.telescope or self.telescope, Mosaic):
            pair[1], coverage = imagined_observation(telescope, pair[0], number, stream)
        elif self.case is Case.NOISY:
            pair[1] += self.telescope.noise(crop.shape, number, stream)
        return Sample(pair / np.float32(mean_tb), mean_tb, sky.point.astype(np.float32), coverage)


def region_at(corner: np.ndarray, shape: Shape) -> Region:
    return tuple(slice(start, start + side) for start, side in zip(corner, shape, strict=True))
