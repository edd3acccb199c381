"""Whether the posterior's errors hold on test boxes, and the trust check lets those boxes pass."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.stats

from pipeline.analysis.error_tests import HIGHEST_K, LEVELS, SMOOTHING
from pipeline.analysis.validation.check import CONFIDENCE, Check, allowance, worst

MOST_REFUSED = 0.05


def check_errors(boxes: Sequence[Mapping[str, Any]], are_typical: bool) -> Iterator[Check]:
    """From each box's `measure_errors`.

    The amplitude is judged only if the boxes `are_typical` of the hydrogen that the model knows.
    """

    def bins(name: str) -> np.ndarray:
        table = np.array([box[name] for box in boxes], float).reshape(len(boxes), -1).T
        return table[np.isfinite(table).all(axis=1)]

    smoothed = f"Cells smoothed over {SMOOTHING:g} Mpc/h"
    for level, tolerance in ((0.68, 0.04), (0.95, 0.02)):
        name = f"{smoothed}: share within the {level:.0%} interval"
        yield _mean_within(name, bins("coverage")[LEVELS.index(level)], level, tolerance)
    name = "The 68% share in each fifth by restored density"
    yield worst(_mean_within(name, one, 0.68, 0.08) for one in bins("coverage_by_fifth"))
    for one in bins("coverage_beside_flags"):
        yield _mean_within("The 68% share beside flagged channels", one, 0.68, 0.08)
    name = f"Errors of the modes in (k⊥, k∥) bins below k = {HIGHEST_K}, over the predicted"
    if len(ratios := bins("mode_variance_ratio")):
        yield worst(_rms_within(name, one, 0.15) for one in ratios)
    if are_typical:
        name = "The samples' power over the truth's"
        yield worst(_factor_within(name, one, 0.05) for one in bins("power_ratio"))
        name = f"Error of a box's power below k = {HIGHEST_K}, over the predicted"
        yield from (_rms_within(name, one**2, 0.4) for one in bins("amplitude_sigmas"))


def check_refusals(refused: Sequence[bool]) -> Check:
    by_chance = scipy.stats.binom(len(refused), MOST_REFUSED).ppf(CONFIDENCE) / len(refused)
    name, share = "Share of these boxes that the trust check refuses", float(np.mean(refused))
    return Check(
        name, f"at most {MOST_REFUSED:.0%}", share, 0, MOST_REFUSED, by_chance - MOST_REFUSED
    )


def _mean_within(name: str, values: np.ndarray, expected: float, tolerance: float) -> Check:
    limits = expected - tolerance, expected + tolerance
    return Check(name, f"{expected:g} ± {tolerance:g}", values.mean(), *limits, _chance(values))


def _factor_within(name: str, ratios: np.ndarray, tolerance: float) -> Check:
    """By the geometric mean, which an uncertain amplitude does not bias."""
    factor = float(np.exp(np.log(ratios).mean()))
    return Check.within(name, "1", factor, 1, tolerance, factor * _chance(np.log(ratios)))


def _rms_within(name: str, squares: np.ndarray, tolerance: float) -> Check:
    rms = float(np.sqrt(squares.mean()))
    return Check.within(name, "1", rms, 1, tolerance, _chance(squares) / (2 * rms))


def _chance(values: np.ndarray) -> float:
    if (boxes := len(values)) < 2:
        return np.nan
    return float(allowance(values.std(ddof=1) / np.sqrt(boxes), boxes))
