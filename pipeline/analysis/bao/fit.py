"""The template fit: P = O_damp(k; α, Σ_nl) · (B² P_nw + Σ A_i k^(2−i)), the paper's Eq. 4.3."""

from dataclasses import dataclass

import numpy as np
import scipy.stats
import xarray as xr

from pipeline.analysis.bao.boxes import UNCONSTRAINED, Estimate
from pipeline.analysis.bao.likelihood import BROADBAND_TERMS, Likelihood, can_fit
from pipeline.analysis.bao.scan import ALPHAS, SIGMAS, Profile, interpolate
from pipeline.analysis.bao.template import ORDERS, Template
from pipeline.errors import WigglesError

PARAMETERS = BROADBAND_TERMS + 2
# α is quoted only where the wiggles are detected, and α is bounded on both sides, at these levels.
# At 2σ, one set in ten of small boxes without wiggles would be given an α.
DETECTION_SIGMAS = 3.0
BOUND_SIGMAS = 2.0
# Of so large a χ² by chance. A stray peak would otherwise pass for the wiggle that it lies on.
LEAST_PROBABILITY = 1e-3


@dataclass(frozen=True)
class TemplateFit:
    """α and Σ_nl are None unless `constrained`. So is the rest, where no fit was possible."""

    constrained: bool = False
    alpha: float | None = None
    alpha_low: float | None = None
    alpha_high: float | None = None
    """With `alpha_low`, the 68% interval."""
    alpha_error: float | None = None
    """Half the width of that interval."""
    sigma_nl: float | None = None
    """Mpc/h."""
    chi2: float | None = None
    dof: int | None = None
    significance: float | None = None
    """√Δχ² against the fit without wiggles, or 0 where that one is the better."""
    rejected: str | None = None
    """Why the fit is not to be believed. It then has neither α nor a significance."""

    def reject(self, reason: str) -> "TemplateFit":
        return TemplateFit(chi2=self.chi2, dof=self.dof, rejected=self.rejected or reason)


def fit_template(spectra: xr.Dataset, template: Template, quadrupole: bool = False) -> TemplateFit:
    """Fit the mean of the boxes' monopoles, and if asked their quadrupoles too."""
    boxes = template.select(spectra)
    if not can_fit(boxes, PARAMETERS):
        return TemplateFit()
    likelihood = Likelihood(boxes, template, quadrupole)
    best, _ = best_fit(likelihood)
    dof = len(likelihood.signal) - 2
    if scipy.stats.chi2.sf(best.chi2, dof) < LEAST_PROBABILITY:
        reason = f"the template does not describe the spectrum: χ² = {best.chi2:.0f}/{dof}"
        return TemplateFit(chi2=best.chi2, dof=dof, rejected=reason)
    significance = float(np.sqrt(max(likelihood.signal @ likelihood.signal - best.chi2, 0)))
    interval = best.interval(BOUND_SIGMAS**2) and best.interval(1)
    if significance < DETECTION_SIGMAS or interval is None:
        return TemplateFit(chi2=best.chi2, dof=dof, significance=significance)
    low, high = interval
    return TemplateFit(
        True, best.alpha, low, high, (high - low) / 2, best.sigma_nl, best.chi2, dof, significance
    )


def fit_curves(spectra: xr.Dataset, template: Template, quadrupole: bool = False) -> xr.Dataset:
    """The `data`, their `error` and the best `model` on (ell, k), constrained or not.

    The broadband is subtracted from each, and its monopole divided out, so that the monopole's
    `model` is O_damp − 1. All are NaN where no fit was possible.
    """
    boxes = template.select(spectra)
    orders = ORDERS[: 2 if quadrupole else 1]
    curves = np.full((3, len(orders), len(template.k)), np.nan)
    if can_fit(boxes, PARAMETERS):
        likelihood = Likelihood(boxes, template, quadrupole)
        _, wiggles = best_fit(likelihood)
        smooth = likelihood.broadband(wiggles)
        curves = np.reshape([likelihood.data - smooth, likelihood.errors, wiggles], curves.shape)
        curves /= smooth[: len(template.k)]
    named = zip(("data", "error", "model"), curves, strict=True)
    return xr.Dataset(
        {name: (("ell", "k"), curve) for name, curve in named}, {"ell": orders, "k": template.k}
    )


def fit_amplitude(
    spectra: xr.Dataset, template: Template, alpha: float = 1.0, sigma_nl: float = 6.0
) -> Estimate:
    """The monopole's wiggles in units of the template's at this α and Σ_nl: 0 if there are none."""
    if not (ALPHAS[0] <= alpha <= ALPHAS[-1] and SIGMAS[0] <= sigma_nl <= SIGMAS[-1]):
        raise WigglesError(
            f"α = {alpha} and Σ_nl = {sigma_nl} should lie in {ALPHAS[0]:g} to {ALPHAS[-1]:g}"
            f" and {SIGMAS[0]:g} to {SIGMAS[-1]:g}"
        )
    boxes = template.select(spectra)
    if not can_fit(boxes, BROADBAND_TERMS + 1):
        return UNCONSTRAINED
    likelihood = Likelihood(boxes, template)
    wiggles = interpolate(likelihood.wiggles(likelihood.smooth[0]), alpha, sigma_nl)
    model = likelihood.project(wiggles)
    information = model @ model
    return Estimate(float(likelihood.signal @ model / information), float(information**-0.5))


def best_fit(likelihood: Likelihood) -> tuple[Profile, np.ndarray]:
    """The profile of χ², and the wiggles at its minimum."""
    # The wiggles multiply the broadband. Holding it fixed in that small term lets one projection
    # serve the whole grid, and a second pass puts the fitted broadband there.
    monopole = likelihood.smooth[0]
    for _ in range(2):
        table = likelihood.wiggles(monopole)
        residual = likelihood.project(table) - likelihood.signal
        best = Profile(np.vecdot(residual, residual))
        wiggles = interpolate(table, best.alpha, best.sigma_nl)
        monopole = likelihood.broadband(wiggles)[: len(monopole)]
    return best, wiggles
