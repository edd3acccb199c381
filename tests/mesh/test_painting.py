import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pipeline.mesh.grid import Grid
from pipeline.mesh.painting import paint_cic, paint_tsc
from pipeline.numerics.threads import use_threads

GRID = Grid.cube(18, 36.0)


def by_definition(position, weight, nodes, kernel):
    distance = np.abs((position[..., None] - nodes + 18) % 36 - 18) / 2
    return np.einsum("p,pi,pj,pk->ijk", weight, *kernel(distance).transpose(1, 0, 2))


@given(st.integers(0, 2**32 - 1), st.integers(0, 400), st.integers(1, 20))
def test_tsc_is_the_quadratic_spline_on_any_threads(seed, count, threads):
    random = np.random.default_rng(seed)
    position, weight = random.uniform(-40, 80, (count, 3)), random.uniform(size=count)
    velocity = random.normal(size=count)
    with use_threads(threads):
        mesh = paint_tsc(GRID, position, weight, velocity, 3.0)
    position[:, 2] += 3 * velocity

    def spline(d):
        return np.where(d < 0.5, 0.75 - d**2, np.maximum(1.5 - d, 0) ** 2 / 2)

    np.testing.assert_allclose(
        mesh, by_definition(position, weight, GRID.centres(0), spline), atol=3e-5
    )


@given(st.integers(0, 2**32 - 1), st.integers(1, 4))
def test_tsc_on_a_block_is_that_on_a_cube_of_its_copies(seed, threads):
    position = np.random.default_rng(seed).uniform(0, 36, (300, 3))
    with use_threads(threads):
        block = paint_tsc(Grid((6, 2, 18), 2.0), position)
    cube = paint_tsc(GRID, position).reshape(3, 6, 9, 2, 18)
    np.testing.assert_allclose(block, cube.sum(axis=(0, 2)), atol=1e-4)


@given(st.integers(0, 2**32 - 1), st.integers(2, 20))
def test_cic_is_the_tent_and_is_bitwise_independent_of_threads(seed, threads):
    position = np.random.default_rng(seed).uniform(0, 36, (3000, 3)).astype(np.float32)
    # Sorted, so that threads skip most runs of points.
    position = position[np.argsort((position[:, 0] + 7) % 36)]
    one, many = np.empty((2, *GRID.shape), np.float32)
    with use_threads(1):
        paint_cic(GRID, position, one)
    with use_threads(threads):
        paint_cic(GRID, position, many)
    np.testing.assert_array_equal(one, many)
    tent = by_definition(position, np.ones(3000), 2 * np.arange(18), lambda d: np.maximum(1 - d, 0))
    np.testing.assert_allclose(one, tent, atol=3e-5)
