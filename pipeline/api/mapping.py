"""Applying a function of whole boxes across the other dimensions of labelled arrays."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import dask.threaded
import numpy as np
import xarray as xr

from pipeline.errors import WigglesError
from pipeline.mesh.grid import DIMENSIONS, Grid
from pipeline.numerics.threads import thread_pool, use_threads

TOLERANCE = 1e-3

T = TypeVar("T")


def _forget_threads() -> None:
    """A forked process, such as a DataLoader's worker, has dask's pools but not their threads."""
    dask.threaded.default_pool = None
    dask.threaded.pools.clear()


os.register_at_fork(after_in_child=_forget_threads)


def grid_of(cubes: xr.DataArray) -> Grid:
    """The grid that the coordinates describe. Anything but cubic cells is refused."""
    sides = tuple(cubes.sizes.get(axis, 0) for axis in DIMENSIONS)
    if any(side % 2 or not side for side in sides):
        raise WigglesError(
            f"this needs cubes, with x, y and z of even lengths, not {dict(cubes.sizes)}"
        )
    if not cubes.size:
        raise WigglesError("the array holds no box: none is finished yet, or none was selected")
    if not set(DIMENSIONS) <= set(cubes.coords):
        raise WigglesError("this needs coordinates x, y and z in Mpc/h, to tell the cell size")
    steps = np.concatenate([np.diff(cubes[axis].values.astype(float)) for axis in DIMENSIONS])
    if not np.ptp(steps) < TOLERANCE * steps.min():
        raise WigglesError("x, y and z should ascend in equal steps, the same on each axis")
    return Grid(sides, float(steps.mean()))


def map_boxes(
    function: Callable[..., np.ndarray],
    arrays: Sequence[xr.DataArray],
    consumed: Sequence[str],
    produced: dict[str, int],
    dtype: type = np.float64,
) -> xr.DataArray:
    """Call `function` on the `consumed` dimensions of those arrays that have them.

    If any array is lazy then so is the result, with one task for each call.
    """
    try:
        arrays = xr.align(*arrays, join="exact", copy=False)
    except ValueError:
        raise WigglesError(
            "the two arrays differ in their coordinates: select the same realizations and cells"
        ) from None
    if any(array.chunks is not None for array in arrays):
        function = partial(within_task, function)
        arrays = [_one_box_a_chunk(array, consumed) for array in arrays]
    return xr.apply_ufunc(
        function,
        *arrays,
        input_core_dims=[[dim for dim in consumed if dim in array.dims] for array in arrays],
        output_core_dims=[list(produced)],
        vectorize=True,
        dask="parallelized",
        output_dtypes=[dtype],
        dask_gufunc_kwargs={"output_sizes": produced},
        keep_attrs=False,
    )


def within_task(function: Callable[..., T], *arguments: Any) -> T:
    """Call on one thread, or on a worker's own cores where it runs one task at a time."""
    from distributed import get_worker

    try:
        alone = get_worker().state.nthreads == 1
    except ValueError:
        alone = False
    if alone:
        # Set by our job scripts, and by dask for the workers that it starts.
        with use_threads(int(os.environ.get("OMP_NUM_THREADS", "1").partition(",")[0] or 1)):
            return function(*arguments)
    # Not use_threads(1): its limit on BLAS is the whole process's, which other tasks share.
    with thread_pool() as pool:
        return pool.submit(function, *arguments).result()


def _one_box_a_chunk(array: xr.DataArray, whole: Sequence[str]) -> xr.DataArray:
    # DataArray.chunk would make the coordinates lazy too.
    values = array.variable.chunk({dim: -1 if dim in whole else 1 for dim in array.dims})
    return array.copy(deep=False, data=values.data)
