"""What restoration costs a BAO measurement, and whether the stated errors are right."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from pipeline.analysis.bao.boxes import (
    UNCONSTRAINED,
    Estimate,
    estimates,
    finite,
    jackknife,
    require_same_boxes,
)
from pipeline.analysis.bao.fit import best_fit, fit_template
from pipeline.analysis.bao.likelihood import BROADBAND_TERMS, Likelihood, can_fit
from pipeline.analysis.bao.paired import RatioModel, Twins, can_fit_ratio
from pipeline.analysis.bao.scan import interpolate
from pipeline.analysis.bao.template import Template


@dataclass(frozen=True)
class ErrorCheck:
    stated: float | None
    """The error on α of the template fit."""
    jackknife: float | None
    """The same from the scatter between boxes. It is itself uncertain by 1/√(2(boxes − 1))."""
    scatter_ratio: float | None
    """The scatter of the spectra between boxes over the covariance's prediction: 1 if Gaussian."""


@dataclass(frozen=True)
class TwinComparison:
    """Restored against true paired ratios, with jackknife errors."""

    alpha_difference: Estimate = UNCONSTRAINED
    """Restored minus true."""
    surviving_share: Estimate = UNCONSTRAINED
    """Of the amplitude of the true boxes' wiggles."""
    alpha_error_ratio: Estimate = UNCONSTRAINED
    """σ_α(restored)/σ_α(true) for a monopole fit."""


@dataclass(frozen=True)
class Residual:
    """ΔR in one shell."""

    k: float | None = None
    mean: float | None = None
    scatter: float | None = None
    """The standard deviation of one pair."""


def check_errors(spectra: xr.Dataset, template: Template, quadrupole: bool = False) -> ErrorCheck:
    """The template fit's error beside two measures of the scatter between boxes."""
    boxes = template.select(spectra)
    fit = fit_template(spectra, template, quadrupole)
    error = scatter = np.nan
    # A fit may be rejected just because the boxes scatter more than was predicted.
    if fit.constrained or fit.rejected:
        error = float(jackknife(lambda kept: _alpha(kept, template, quadrupole), boxes)[1])
    if can_fit(boxes, BROADBAND_TERMS):
        scatter = Likelihood(boxes, template, quadrupole).scatter(boxes)
    return ErrorCheck(fit.alpha_error, finite(error), finite(scatter))


def compare_fits(
    true: xr.Dataset, restored: xr.Dataset, template: Template, quadrupole: bool = False
) -> Estimate:
    """α(restored) − α(true) from template fits to the same boxes, if both are constrained."""
    require_same_boxes(true, restored)
    if not all(fit_template(each, template, quadrupole).constrained for each in (true, restored)):
        return UNCONSTRAINED

    def difference(true: np.ndarray, restored: np.ndarray) -> float:
        return _alpha(restored, template, quadrupole) - _alpha(true, template, quadrupole)

    return estimates(difference, template.select(true), template.select(restored))[0]


def compare_twins(true: Twins, restored: Twins, template: Template) -> TwinComparison:
    """How much of the wiggles, and of the precision on α, survives restoration.

    The ratio of two template fits' own errors is no guide to the second. Their template has a fixed
    amplitude, so it overrates diluted wiggles, and chance in the fitted Σ_nl moves each error.
    Here the wiggles come from the twins and the noise from the scatter between boxes.
    """
    require_same_boxes(true.wiggle, restored.wiggle)
    boxes = (*true.select(template), *restored.select(template))
    if not (can_fit_ratio(*boxes) and RatioModel(*boxes[:2], template).detected):
        return TwinComparison()

    def models(*boxes: np.ndarray) -> tuple[RatioModel, RatioModel]:
        return RatioModel(boxes[0], boxes[1], template), RatioModel(boxes[2], boxes[3], template)

    def share(*boxes: np.ndarray) -> float:
        before, after = models(*boxes)
        return (after.signal @ before.shape) / (before.signal @ before.shape)

    def shift_and_cost(*boxes: np.ndarray) -> list[float]:
        before, after = models(*boxes)
        cost = _alpha_error(after, boxes[2], template) / _alpha_error(before, boxes[0], template)
        return [after.alpha - before.alpha, cost]

    (surviving,) = estimates(share, *boxes)
    if not models(*boxes)[1].detected:
        return TwinComparison(surviving_share=surviving)
    difference, error_ratio = estimates(shift_and_cost, *boxes)
    return TwinComparison(difference, surviving, error_ratio)


def residual_curve(true: Twins, restored: Twins) -> xr.Dataset:
    """The `mean` over pairs of ΔR(k) = R_true − R_restored, and its `scatter` (NaN for one)."""
    require_same_boxes(true.wiggle, restored.wiggle)
    before, after = (twins.wiggle.power / twins.nowiggle.power for twins in (true, restored))
    residual = (before - after).transpose("realization", "k").values
    with np.errstate(invalid="ignore"):
        mean, error = jackknife(lambda pairs: pairs.mean(axis=0), residual)
    scatter = error * np.sqrt(len(residual))
    return xr.Dataset({"mean": ("k", mean), "scatter": ("k", scatter)}, before.k.coords)


def residual_at(true: Twins, restored: Twins, k: float = 0.1) -> Residual:
    """ΔR in the shell that holds `k`, if there is one."""
    curve = residual_curve(true, restored)
    shell = curve.isel(k=((curve.k_low <= k) & (k < curve.k_high)).values)
    if not shell.sizes["k"]:
        return Residual()
    return Residual(*(finite(shell[name].item()) for name in ("k", "mean", "scatter")))


def _alpha(boxes: np.ndarray, template: Template, quadrupole: bool) -> float:
    return best_fit(Likelihood(boxes, template, quadrupole))[0].alpha


def _alpha_error(wiggles: RatioModel, boxes: np.ndarray, template: Template) -> float:
    """The Fisher error on α for these wiggles, scaled to the scatter that the boxes show."""
    likelihood = Likelihood(boxes, template)
    table = likelihood.wiggles(likelihood.smooth[0])
    slope = wiggles.amplitude * interpolate(table, wiggles.alpha, wiggles.sigma_nl, order=1)
    return likelihood.scatter(boxes) / float(np.linalg.norm(likelihood.project(slope)))
