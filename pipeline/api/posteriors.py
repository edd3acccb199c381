"""The errors and samples behind a restored array, which carries them in its `encoding`.

xarray keeps that through selections, and never writes it to a file.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import methodcaller
from typing import Any, Protocol, Self

import dask
import dask.array
import numpy as np
import xarray as xr

from pipeline.api.mapping import within_task
from pipeline.errors import WigglesError
from pipeline.mesh.grid import DIMENSIONS, Shape
from pipeline.tasks.restoration import ERROR

KEY = "wiggles_posterior"
CHANGED = (
    "this needs a restored array as `restore` or `open` gave it, or a selection from one that "
    "keeps its coordinates: take the samples first, and then change or join them"
)
SAMPLE = {"long_name": "ΔT_b drawn from the posterior", "units": "mK"}


class Sampler(Protocol):
    def cube(self) -> np.ndarray: ...

    def sample(self, seed: int) -> np.ndarray: ...

    def error(self) -> np.ndarray: ...

    def prepared(self) -> "Sampler": ...


Draw = Callable[[Sampler], np.ndarray]


@dataclass(frozen=True, eq=False)
class Posteriors:
    boxes: Sequence[Callable[[], Sampler | None]]
    """One for each `realization`, or just one."""
    sizes: dict[Any, int]
    coordinates: xr.Coordinates
    """Of the whole array, like its sizes."""

    @classmethod
    def attach(cls, cubes: xr.DataArray, boxes: Sequence[Callable[[], Sampler | None]]) -> None:
        labels = xr.Coordinates({name: cubes[name].variable for name in cubes.indexes})
        cubes.encoding[KEY] = cls(boxes, dict(cubes.sizes), labels)

    def __deepcopy__(self, memo: object) -> Self:
        """Nothing in it changes, and it may hold many cubes."""
        return self


def samples_of(cubes: xr.DataArray, seeds: Sequence[int]) -> xr.DataArray:
    drawn = _lazily(cubes, [methodcaller("sample", seed) for seed in seeds])
    return drawn.assign_coords(sample=list(seeds)).assign_attrs(SAMPLE).rename("restored_sample")


def error_of(cubes: xr.DataArray) -> xr.DataArray:
    error = _lazily(cubes, [methodcaller("error")]).squeeze("sample")
    return error.assign_attrs(ERROR).rename("restored_error")


def posterior_of(cube: xr.DataArray) -> Sampler:
    """Of one whole box."""
    known = _known(cube)
    seeds = known.coordinates.indexes.get("realization")
    sampler = known.boxes[0 if seeds is None else seeds.get_loc(int(cube.realization))]()
    assert sampler is not None
    return sampler


def _known(cubes: xr.DataArray) -> Posteriors:
    if not isinstance(known := cubes.encoding.get(KEY), Posteriors):
        raise WigglesError(
            f"{CHANGED}. A FITS file has them in its extensions, and a run of release 0.1.0 gains "
            "them when it is repeated"
        )
    return known


def _lazily(cubes: xr.DataArray, draws: Sequence[Draw]) -> xr.DataArray:
    """By `sample`, for the same boxes and cells as `cubes`."""
    known = _known(cubes)
    shape = tuple(known.sizes[axis] for axis in DIMENSIONS)
    boxes = [dask.delayed(_prepared)(_Opaque(box)) for box in known.boxes]
    chunks = [
        dask.array.from_delayed(dask.delayed(_drawn)(box, draw, shape), shape, np.float32)
        for draw in (methodcaller("cube"), *draws)
        for box in boxes
    ]
    values = dask.array.stack(chunks).reshape(-1, *known.sizes.values())
    whole = xr.DataArray(values, known.coordinates, ("sample", *known.sizes))
    labels = {name: cubes[name].variable for name in whole.indexes if name in cubes.coords}
    try:
        chosen = whole.sel(labels).transpose("sample", *cubes.dims)
    except (KeyError, ValueError):
        raise WigglesError(CHANGED) from None
    if chosen.shape[1:] != cubes.shape:
        raise WigglesError(CHANGED)
    # xarray keeps an encoding through some changes of the values too.
    own, drawn = chosen.data[0], chosen.data[1:]
    given = dask.array.asarray(cubes.data, name=False).rechunk(own.chunks)
    checked = dask.array.map_blocks(_if_unchanged, drawn, own, given, meta=drawn)
    return xr.DataArray(checked, cubes.coords, chosen.dims, attrs=cubes.attrs)


def _if_unchanged(drawn: np.ndarray, own: np.ndarray, given: np.ndarray) -> np.ndarray:
    if not np.array_equal(own, given, equal_nan=True):
        raise WigglesError(CHANGED)
    return drawn


class _Opaque:
    """Keeps dask from looking into a function, and hashing the cubes that it holds."""

    def __init__(self, function: Callable[[], Sampler | None]) -> None:
        self.function = function


def _prepared(box: _Opaque) -> Sampler | None:
    return within_task(lambda: (sampler := box.function()) and sampler.prepared())


def _drawn(sampler: Sampler | None, draw: Draw, shape: Shape) -> np.ndarray:
    return within_task(draw, sampler) if sampler else np.full(shape, np.nan, np.float32)
