"""The `physical` hydrogen's power in redshift space, against that of IllustrisTNG."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from pipeline.analysis.bao.boxes import jackknife
from pipeline.analysis.validation.check import Check, allowance, worst
from pipeline.config import Config
from pipeline.config.physics import Cosmology
from pipeline.mesh import fft
from pipeline.mesh.grid import Grid

BANDS = (0.2, 0.4, 0.7, 1.0)  # h/Mpc
WEDGES = 3  # Of equal width in |μ|.
# P of δ_HI in (Mpc/h)³ with its shot noise, by redshift, band and wedge. These are means over each
# band's modes of the spectra of TNG300-1 that Obuljen et al. measured (arXiv:2207.12398).
POWER = {
    0.5: ((604, 672, 825), (250, 219, 208), (135, 93.9, 63.5)),
    1: ((652, 727, 896), (264, 232, 221), (141, 97.2, 65.1)),
    2: ((679, 777, 980), (272, 269, 283), (149, 117, 93.2)),
    3: ((643, 750, 953), (260, 282, 326), (142, 130, 126)),
}
# The line widths were fitted here. At any other redshift only the anisotropy is checked.
FITTED_REDSHIFT = 1
POWER_TOLERANCE, FITTED_TOLERANCE, PREDICTED_TOLERANCE = 0.3, 0.2, 0.35


def is_comparable(config: Config) -> bool:
    """Line widths are what this checks, so they alone may differ from the default hydrogen's."""
    free = {"calibration_boxes", "line_width_scale"}
    return (
        not config.hydrogen.model_dump(exclude_defaults=True, exclude=free)
        and config.cosmology == Cosmology()
        and config.box.redshift in POWER
        and config.box.cell_size == 2
    )


def wedge_power(grid: Grid, overdensity: np.ndarray) -> np.ndarray:
    """The mean power by band and wedge."""
    modes, (kx, ky, kz) = fft.forward(overdensity), grid.wavenumbers()
    # The plane kz = 0 holds both k and −k, and any other just one of them.
    copies = np.broadcast_to(np.where(kz[0], 2.0, 1.0), modes.shape[1:])
    sums = np.zeros((2, len(BANDS) + 1, WEDGES))
    for plane, across in zip(modes, kx.ravel(), strict=True):
        k = np.sqrt(across**2 + ky[0] ** 2 + kz[0] ** 2) + 1e-9
        where = np.digitize(k, BANDS) * WEDGES + (WEDGES * kz[0] / k).astype(int)
        for total, values in zip(sums, (copies, copies * np.abs(plane) ** 2), strict=True):
            total += np.bincount(where.ravel(), values.ravel(), total.size).reshape(total.shape)
    count, total = sums[:, 1:-1]
    return total / count * grid.volume / grid.count**2


def check_power(overdensities: Iterable[np.ndarray], config: Config) -> Iterator[Check]:
    """From whole boxes of δ_HI."""
    grid, redshift = Grid.of(config.box), config.box.redshift
    boxes = np.array([wedge_power(grid, cube) for cube in overdensities]) / POWER[redshift]
    bands = [f"k = {low} to {high}" for low, high in pairwise(BANDS)]

    def check(name: str, value: float, error: float, tolerance: float) -> Check:
        slack = float(allowance(error, len(boxes)))
        return Check.within(name, "IllustrisTNG", float(value), 1, tolerance, slack)

    is_fitted = redshift == FITTED_REDSHIFT
    powers, errors = jackknife(lambda kept: kept.mean(axis=0), boxes)
    # In the last band the cells' own smoothing lowers our power in every wedge.
    for band in range(2 if is_fitted else 0):
        name, pairs = (
            f"HI power, worst wedge: {bands[band]}",
            zip(powers[band], errors[band], strict=True),
        )
        yield worst(check(name, value, error, POWER_TOLERANCE) for value, error in pairs)
    tolerance = FITTED_TOLERANCE if is_fitted else PREDICTED_TOLERANCE
    ratios = jackknife(lambda kept: kept[..., -1].sum(axis=0) / kept[..., 0].sum(axis=0), boxes)
    for name, value, error in zip(bands, *ratios, strict=True):
        yield check(f"HI power, μ > ⅔ over μ < ⅓: {name}", value, error, tolerance)
