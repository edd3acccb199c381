"""Self-contained HTML pages: the report, and the validation by itself."""

from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import numpy as np

from pipeline.analysis.results import rejected_fits
from pipeline.analysis.validation.check import COLUMNS, CONFIDENCE, Check, Finding, Plot
from pipeline.config.cases import Case
from pipeline.config.suites import WIGGLE
from pipeline.report import diagnostics, maps, spectra
from pipeline.report.canvas import TITLES, arrays, inline

MISSING = "—"
MOST_DECIMALS = 6


def report_page(
    results: Mapping[str, Any],
    other_times: Sequence[Mapping[str, Any]],
    scene: maps.Scene,
    findings: Sequence[Finding],
) -> str:
    """`results` is the content of results.json, as is each of `other_times`."""
    suite, telescope = results["suites"][WIGGLE], scene.telescope
    times = sorted(
        [results, *other_times], key=lambda one: one["observing_time"]["hours_per_pointing"]
    )
    figures = {
        "sky": maps.sky(scene),
        "telescope": maps.array(scene),
        "restoration": maps.restoration(scene),
        "shells": spectra.shells(suite, telescope),
        "cylindrical_power": spectra.cylindrical_power(suite, telescope),
        "cylindrical_fidelity": spectra.cylindrical_fidelity(suite, telescope),
        "wiggles": spectra.wiggles(suite),
    }
    if any(results["training"].values()):
        figures["training"] = diagnostics.training(results["training"])
    if results.get("hardships"):
        figures["hardships"] = diagnostics.hardships(results["hardships"])
    if other_times:
        figures["observing_time"] = diagnostics.observing_time(times)
    measured = {
        name: list(filter(None, one["boxes"]["noisy"]["errors"]))
        for name, one in results["suites"].items()
    }
    extra = {name: one for name, one in results["suites"].items() if name != WIGGLE}
    return render(
        "report.html",
        findings,
        results=results,
        suite=suite,
        times=times,
        doubts=rejected_fits(results),
        scene=scene,
        figures={name: inline(figure) for name, figure in figures.items()},
        extra=[(name, one, inline(spectra.robustness(one))) for name, one in extra.items()],
        coverage={
            name: inline(diagnostics.coverage(boxes)) for name, boxes in measured.items() if boxes
        },
        cases=list(Case),
        titles=TITLES,
        sections=_by_section(results["settings"]),
    )


def validation_page(findings: Sequence[Finding]) -> str:
    return render("validation.html", findings)


def render(template: str, findings: Sequence[Finding], **context: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _number, "estimate": _estimate, "span": _span, "at": _at}
    plots = [finding for finding in findings if isinstance(finding, Plot)]
    return environment.get_template(template).render(
        checks=[finding for finding in findings if isinstance(finding, Check)],
        columns=COLUMNS,
        confidence=CONFIDENCE,
        validation_figure=inline(diagnostics.validation(plots)) if plots else None,
        **context,
    )


def _by_section(settings: Mapping[str, Any]) -> dict[str, list[str]]:
    sections: dict[str, list[str]] = {}
    for key, value in settings.items():
        section, _, name = key.partition(".")
        if name.endswith("hi_mass"):
            value = "your own function"
        if name:
            sections.setdefault(section, []).append(f"{name}\N{NBSP}=\N{NBSP}{value}")
    return sections


def _number(value: float | None, style: str = ".3f") -> str:
    return MISSING if value is None else format(value, f"z{style}").replace("-", "−")


def _estimate(estimate: Mapping[str, float | None], decimals: int = 3) -> str:
    if estimate["value"] is None:
        return MISSING
    # An error must not be rounded away.
    while decimals < MOST_DECIMALS and estimate["error"] and not round(estimate["error"], decimals):
        decimals += 1
    style = f".{decimals}f"
    return f"{_number(estimate['value'], style)} ± {_number(estimate['error'], style)}"


def _span(table: Mapping[str, Any], name: str, below: float = np.inf) -> str:
    """The range of a column over the bins whose mean k is `below` this."""
    columns = arrays(table)
    values = columns[name][(columns["k"] < below) & np.isfinite(columns[name])]
    return f"{_number(values.min())} to {_number(values.max())}" if len(values) else MISSING


def _at(table: Mapping[str, Any], name: str, k: float) -> float | None:
    """A column's value in the bin that holds `k`."""
    bins = zip(table["k_low"], table["k_high"], table[name], strict=True)
    return next((value for low, high, value in bins if low <= k < high), None)
