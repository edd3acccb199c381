"""What results.json says about a suite. Spectra are as `measurement.measure` gives them."""

from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

import numpy as np
import xarray as xr

from pipeline.analysis import bao, fidelity
from pipeline.analysis.amplitude import AmplitudeCorrection, fit_correction
from pipeline.analysis.bao.boxes import finite
from pipeline.analysis.validation.check import FAIL
from pipeline.config.cases import Case

FORMAT = 1
UNITS = {"k": "h/Mpc", "power": "mK^2 (Mpc/h)^3", "sigma_nl": "Mpc/h"}
MULTIPOLES = {"monopole": False, "joint": True}
"""Whether each template fit takes the quadrupole too."""

BAO_K = 0.3  # h/Mpc
# Below this, under a tenth of the restored power is signal.
LOWEST_USEFUL_R = 0.3
CONTROL_SIGMAS = 3

Corrections = Mapping[Case, AmplitudeCorrection | None]


def fit_corrections(validation: xr.Dataset | None, k_min: float) -> Corrections:
    """From the no-wiggle validation boxes if there are any."""
    if validation is None:
        return dict.fromkeys(Case)
    true = validation.sel(field="true")
    return {
        case: fit_correction(true, validation.sel(field=case.variable("restored")), k_min)
        for case in Case
    }


def analyse_suite(
    spectra: xr.Dataset,
    twin: xr.Dataset | None,
    template: bao.Template,
    corrections: Corrections,
    alpha: float,
) -> dict[str, Any]:
    """Boxes whose wiggles should lie at `alpha`, with the same seeds without wiggles if any."""
    names = {"true": "true"} | {case.value: case.variable("restored") for case in Case}
    boxes = {key: spectra.sel(field=name) for key, name in names.items()}
    controls = {key: None if twin is None else twin.sel(field=name) for key, name in names.items()}
    results = {key: _template_fits(boxes[key], controls[key], template, alpha) for key in names}
    for case in Case:
        name = names[case]
        shells = fidelity.in_shells(spectra, name, corrections[case])
        results[case] |= {
            "shells": shells,
            "coarse_bins": fidelity.in_coarse_bins(shells),
            "cylinders": fidelity.in_cylinders(spectra, name, corrections[case]),
            "against_true": {
                f"{fit}_alpha_difference": bao.compare_fits(
                    boxes["true"], boxes[case], template, quadrupole
                )
                for fit, quadrupole in MULTIPOLES.items()
            },
        }
    if twin is not None:
        twins = {key: bao.Twins(boxes[key], twin.sel(field=names[key])) for key in names}
        for key, pair in twins.items():
            results[key]["paired_ratio"] = _paired_ratio(pair, template)
        for case in Case:
            results[case]["against_true"] |= _compare_twins(twins["true"], twins[case], template)

    k = np.linspace(0.01, 0.35, 171)
    signal, noise = (spectra.power.sel(field=name).values.mean(0) for name in ("true", "noise"))
    return {
        "seeds": spectra.realization.values,
        "noise_overtakes_signal_at_k": fidelity.noise_crossing(spectra.k.values, signal, noise),
        "linear_ratio": {"k": k, "ratio": template.oscillation(k, alpha)},
    } | results


def concerns(results: Mapping[str, Any]) -> list[str]:
    """What nobody should have to open the report to learn, from the content of results.json."""
    found = []
    if failed := [check["name"] for check in results["validation"] if check["verdict"] == FAIL]:
        found.append(f"The validation failed: {'; '.join(failed)}.")
    if results.get("training_may_have_wiggles"):
        found.append(
            f"The models learnt from the imported suite {results['settings']['training.suite']}, "
            "which may have wiggles. Those that they restore may then come from the training."
        )
    for name, suite in results["suites"].items():
        for case in Case:
            bins = suite[case]["coarse_bins"]
            values = [r for k, r in zip(bins["k"], bins["correlation"], strict=True) if k < BAO_K]
            if (lowest := min((r or 0 for r in values), default=1)) < LOWEST_USEFUL_R:
                found.append(
                    f"The {case} model does not restore the {name} suite: r falls to {lowest:.2f} "
                    f"below k = {BAO_K} h/Mpc."
                )
    return found + rejected_fits(results)


def rejected_fits(results: Mapping[str, Any]) -> list[str]:
    return [
        f"The BAO fit to the {name} suite's {key} boxes is rejected, because {reason}."
        for name, suite in results["suites"].items()
        for key in ("true", *Case)
        if (reason := suite[key]["template_fit"]["monopole"].get("rejected"))
    ]


def plain(value: Any) -> Any:
    """Anything in the results as strict JSON holds it, with None for NaN and infinity."""
    if isinstance(value, xr.Dataset):
        # Scalar coordinates are only what is left of selections.
        # xarray's own order of the variables differs from process to process.
        names = sorted(map(str, value.variables))
        value = {name: value[name].values for name in names if value[name].ndim}
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    elif is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return finite(value) if isinstance(value, float) else value


def _template_fits(
    boxes: xr.Dataset, twin: xr.Dataset | None, template: bao.Template, alpha: float
) -> dict[str, Any]:
    fits = {name: bao.fit_template(boxes, template, both) for name, both in MULTIPOLES.items()}
    results: dict[str, Any] = {"wiggle_amplitude": bao.fit_amplitude(boxes, template, alpha)}
    if twin is not None:
        results["nowiggle_control_amplitude"] = control = bao.fit_amplitude(twin, template, alpha)
        if control.value and control.error and abs(control.value) > CONTROL_SIGMAS * control.error:
            found = f"{control.value:.2f} ± {control.error:.2f}"
            reason = f"the twins without wiggles show an amplitude of {found}"
            fits = {name: fit.reject(reason) for name, fit in fits.items()}
    results["template_fit"] = {
        name: asdict(fits[name])
        | {
            "error_check": bao.check_errors(boxes, template, quadrupole),
            "curves": bao.fit_curves(boxes, template, quadrupole),
        }
        for name, quadrupole in MULTIPOLES.items()
    }
    return results


def _paired_ratio(twins: bao.Twins, template: bao.Template) -> dict[str, Any]:
    unpaired = twins.wiggle.power / twins.nowiggle.power.mean("realization")
    scatter = unpaired.std("realization", ddof=1) if unpaired.sizes["realization"] > 1 else np.nan
    curve = bao.ratio_curve(twins)
    return asdict(bao.fit_ratio(twins, template)) | {
        "peaks": bao.find_peaks(twins, template),
        "curve": curve.assign(unpaired_scatter=xr.ones_like(curve.ratio) * scatter),
    }


def _compare_twins(true: bao.Twins, restored: bao.Twins, template: bao.Template) -> dict[str, Any]:
    comparison = bao.compare_twins(true, restored, template)
    return {
        "paired_alpha_difference": comparison.alpha_difference,
        "surviving_wiggle_share": comparison.surviving_share,
        "alpha_error_ratio": comparison.alpha_error_ratio,
        "delta_ratio": bao.residual_curve(true, restored),
        "delta_ratio_at_k_0.1": bao.residual_at(true, restored, 0.1),
    }
