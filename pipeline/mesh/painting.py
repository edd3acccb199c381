"""Assigning points to a periodic mesh.

Each thread owns a slab of planes and visits the points in their given order, so every cell adds
the same numbers in the same order whatever the thread count. Runs of points that cannot reach a
slab are skipped, which is most of them when the points are in lattice order.
"""

import numpy as np

from pipeline.mesh.grid import Grid
from pipeline.numerics.jit import inline, kernel
from pipeline.numerics.prefetch import prefetch
from pipeline.numerics.threads import parallel_map, parallel_spans, spans, thread_count
from pipeline.numerics.vectors import WIDTH, add_to_row

RUN_LENGTH, RUNS_AT_ONCE = 128, 16
# Points between a prefetch and its use: enough to hide the latency of main memory.
LOOKAHEAD = 16
ONE, HALF = np.float32(1), np.float32(0.5)


def paint_tsc(
    grid: Grid,
    position: np.ndarray,
    weight: np.ndarray | None = None,
    velocity: np.ndarray | None = None,
    shift: float = 0.0,
) -> np.ndarray:
    """Sum `weight`, or count, with triangular-shaped clouds. Cell i is centred on (i+½)·dx.

    Each point is first moved along z by `shift` times its `velocity`.
    """
    mesh = np.empty(grid.shape, np.float32)
    position = np.ascontiguousarray(position, np.float32)
    # Columns of larger arrays are read where they lie, and a default costs no memory.
    weight, velocity = (
        np.broadcast_to(np.asarray(default if given is None else given, np.float32), len(position))
        for given, default in ((weight, 1), (velocity, 0))
    )
    scale = np.float32(1 / grid.cell_size)
    parallel_map(
        lambda slab: _tsc(*slab, mesh, position, weight, velocity, np.float32(shift), scale),
        _slabs(grid, position, scale),
    )
    return mesh


def paint_cic(grid: Grid, position: np.ndarray, mesh: np.ndarray) -> None:
    """Fill `mesh`, whose rows may be padded, with cloud-in-cell counts. Node i is at i·dx."""
    scale = np.float32(1 / grid.cell_size)
    parallel_map(lambda slab: _cic(*slab, mesh, position, scale), _slabs(grid, position, scale))


@inline
def locate(coordinate: np.float32, cells: int) -> tuple[int, np.float32]:
    """The periodic cell that holds a coordinate in cell units, and the offset within it."""
    floor = np.floor(coordinate)
    cell = int(floor)
    if not 0 <= cell < cells:
        cell %= cells
    return cell, coordinate - floor


@inline
def cell_of(position: np.ndarray, point: np.integer, scale: np.float32) -> tuple[int, int, int]:
    x, y, z = position[point, 0], position[point, 1], position[point, 2]
    return int(x * scale), int(y * scale), int(z * scale)


@inline
def cell_ahead(position: np.ndarray, point: int, scale: np.float32) -> tuple[int, int, int]:
    """Where the point LOOKAHEAD places further on falls."""
    return cell_of(
        position, np.uintp(min(int(np.intp(point)) + LOOKAHEAD, len(position) - 1)), scale
    )


@inline
def after(cell: int, cells: int) -> int:
    return 0 if cell + 1 == cells else cell + 1


@inline
def before(cell: int, cells: int) -> int:
    return cells - 1 if cell == 0 else cell - 1


def _slabs(
    grid: Grid, position: np.ndarray, scale: np.float32
) -> list[tuple[int, int, np.ndarray]]:
    """Each thread's planes, and the runs of points that may touch them."""
    runs, cells = -(-len(position) // RUN_LENGTH), grid.shape[0]
    if thread_count() == 1:
        return [(0, cells, np.arange(runs))]
    first, planes = np.empty((2, runs), np.int32)
    parallel_spans(_reach, runs, position, scale, cells, first, planes)
    return parallel_map(
        lambda slab: (*slab, _runs_touching(*slab, cells, first, planes)),
        spans(cells, thread_count()),
    )


@inline
def _points_of(run: int, position: np.ndarray) -> range:
    # Unsigned, which spares every use as an index a test for being negative.
    return range(np.uintp(run * RUN_LENGTH), np.uintp(min((run + 1) * RUN_LENGTH, len(position))))


@kernel
def _reach(
    start: int,
    stop: int,
    position: np.ndarray,
    scale: np.float32,
    cells: int,
    first: np.ndarray,
    planes: np.ndarray,
) -> None:
    """The periodic range of planes that each run of points can touch."""
    for run in range(start, stop):
        anchor, _ = locate(position[run * RUN_LENGTH, 0] * scale, cells)
        low = high = 0
        for point in _points_of(run, position):
            offset = locate(position[point, 0] * scale, cells)[0] - anchor
            offset += cells * ((2 * offset < -cells) - (2 * offset > cells))
            low, high = min(low, offset), max(high, offset)
        first[run] = (anchor + low - 1) % cells
        planes[run] = high - low + 3


@kernel
def _runs_touching(
    start: int, stop: int, cells: int, first: np.ndarray, planes: np.ndarray
) -> np.ndarray:
    runs = np.empty(len(first), np.int64)
    count = 0
    for run in range(len(first)):
        gap = start - first[run]
        runs[count] = run
        count += start <= first[run] < stop or gap + cells * (gap < 0) < planes[run]
    return runs[:count]


@kernel
def _cic(
    start: int,
    stop: int,
    runs: np.ndarray,
    mesh: np.ndarray,
    position: np.ndarray,
    scale: np.float32,
) -> None:
    cells = len(mesh)
    mesh[start:stop].fill(0)
    for run in runs:
        for point in _points_of(run, position):
            i, j, k = cell_ahead(position, point, scale)
            for a in range(2):
                for b in range(2):
                    prefetch(mesh, i + a, j + b, k)
            i, x = locate(position[point, 0] * scale, cells)
            j, y = locate(position[point, 1] * scale, cells)
            k, z = locate(position[point, 2] * scale, cells)
            j0, j1 = np.uintp(j), np.uintp(after(j, cells))
            k0, k1 = np.uintp(k), np.uintp(after(k, cells))
            for plane, share in ((i, ONE - x), (after(i, cells), x)):
                if start <= plane < stop:
                    i0 = np.uintp(plane)
                    low, high = share * (ONE - y), share * y
                    mesh[i0, j0, k0] += low * (ONE - z)
                    mesh[i0, j0, k1] += low * z
                    mesh[i0, j1, k0] += high * (ONE - z)
                    mesh[i0, j1, k1] += high * z


@inline
def _triangle(coordinate: np.float32, cells: int) -> tuple[tuple, tuple]:
    cell, offset = locate(coordinate, cells)
    left, right = HALF * (ONE - offset) * (ONE - offset), HALF * offset * offset
    touched = np.uintp(before(cell, cells)), np.uintp(cell), np.uintp(after(cell, cells))
    return touched, (left, ONE - left - right, right)


@inline
def _select(
    start: int,
    stop: int,
    runs: np.ndarray,
    cells: int,
    position: np.ndarray,
    scale: np.float32,
    points: np.ndarray,
) -> int:
    """List in `points` those of `runs` whose clouds touch a slab, with no branch to mispredict."""
    count = 0
    for run in runs:
        for point in _points_of(run, position):
            gap = locate(position[point, 0] * scale, cells)[0] + 1 - start
            points[count] = point
            count += gap + cells * ((gap < 0) - (gap >= cells)) < stop - start + 2
    return count


@kernel
def _tsc(
    start: int,
    stop: int,
    runs: np.ndarray,
    mesh: np.ndarray,
    position: np.ndarray,
    weight: np.ndarray,
    velocity: np.ndarray,
    shift: np.float32,
    scale: np.float32,
) -> None:
    cells, rows, depth = mesh.shape
    mesh[start:stop].fill(0)
    points = np.empty(RUNS_AT_ONCE * RUN_LENGTH + 1, np.uintp)
    for first in range(0, len(runs), RUNS_AT_ONCE):
        count = _select(
            start, stop, runs[first : first + RUNS_AT_ONCE], cells, position, scale, points
        )
        for place in range(count):
            u, v, w = cell_of(position, points[np.uintp(min(place + LOOKAHEAD, count - 1))], scale)
            for a in range(-1, 2):
                for b in range(-1, 2):
                    prefetch(mesh, u + a, v + b, w)
            point = points[place]
            i, x = _triangle(position[point, 0] * scale, cells)
            j, y = _triangle(position[point, 1] * scale, rows)
            k, z = _triangle((position[point, 2] + shift * velocity[point]) * scale, depth)
            amount, unbroken = weight[point], np.intp(k[0]) + WIDTH <= depth
            for a in range(3):
                if start <= np.intp(i[a]) < stop:
                    for b in range(3):
                        share = amount * x[a] * y[b]
                        if unbroken:
                            add_to_row(mesh, (i[a], j[b], k[0]), share, (*z, np.float32(0)))
                        else:
                            for c in range(3):
                                mesh[i[a], j[b], k[c]] += share * z[c]
