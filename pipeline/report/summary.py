"""One page on what was found in an observer's images, and what was done with them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from pipeline.config import Config
from pipeline.formats.images import Image
from pipeline.instrument.imagined import MOST_FLAGS_LEARNT
from pipeline.instrument.layout import Layout, pixel_sizes
from pipeline.instrument.real_survey import Reading
from pipeline.learning.trained import Estimates
from pipeline.report.canvas import inline, panels
from pipeline.report.pages import render

MOST_DEPTH_RATIO = 2  # Training knows only pointings of one depth.
SLAB = 4  # Cells.


@dataclass(frozen=True, eq=False)
class Part:
    layout: Layout
    flagged: float
    reading: Reading
    inferred: Estimates
    doubt: str


@dataclass(frozen=True, eq=False)
class Summary:
    images: Sequence[Image]
    config: Config
    record: Mapping[str, str]
    """The model's."""
    dish_diameter: float
    given_noise: float | None
    layout: Layout
    planned_parts: int
    parts: Sequence[Part]

    def inferred(self) -> Estimates:
        """That of the middle of the band."""
        return self.parts[len(self.parts) // 2].inferred

    def doubts(self) -> list[str]:
        return [part.doubt for part in self.parts if part.doubt]

    def cautions(self) -> list[str]:
        found = []
        if lost := self.planned_parts - len(self.parts):
            found.append(f"{lost} of the band's parts had too few channels, and were left out.")
        if any(part.flagged > MOST_FLAGS_LEARNT for part in self.parts):
            found.append(
                f"Over {MOST_FLAGS_LEARNT:.0%} of the channels are flagged, so little comes back."
            )
        if lost := len(self.images) - min(part.reading.pointings for part in self.parts):
            found.append(f"{lost} of the pointings had too few data, and were left out.")
        if any(part.reading.depth_ratio > MOST_DEPTH_RATIO for part in self.parts):
            found.append("The pointings' depths differ widely, so restore them in groups.")
        return found


def summary_page(summary: Summary, restored: xr.DataArray, error: np.ndarray) -> str:
    return render(
        "summary.html",
        [],
        summary=summary,
        pixel=np.degrees(pixel_sizes(summary.images[0]).max()) * 3600,
        cell=np.degrees(summary.layout.pixel) * 3600,
        figure=inline(_maps(restored, error, summary.layout)),
    )


def _maps(restored: xr.DataArray, error: np.ndarray, layout: Layout) -> Figure:
    figure, ((sky, band, depth),) = panels(1, 3, 3.4, width_ratios=[1, 1.6, 1])
    values, weights = restored.values, restored.weights.values
    mean_weight = weights.mean(axis=2)
    _, y = np.unravel_index(mean_weight.argmax(), mean_weight.shape)
    z = max(layout.shape[2] - SLAB, 0) // 2
    x_ends, y_ends = (
        (np.array([0.5, side + 0.5]) - middle) * np.degrees(layout.pixel)
        for side, middle in zip(layout.shape, layout.sky.wcs.crpix, strict=False)
    )
    across, along = values[..., z : z + SLAB].mean(axis=2), values[:, y : y + SLAB].mean(axis=1)
    limit = np.quantile(np.abs(along), 0.99)
    style = {"origin": "lower", "cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
    sky.imshow(across.T, extent=(*x_ends, *y_ends), **style)
    sky.set(title=f"At {layout.frequencies[z]:.0f} MHz", xlabel="west [°]", ylabel="north [°]")
    shown = band.imshow(
        along, extent=(*layout.frequencies[[0, -1]], *x_ends), aspect="auto", **style
    )
    band.set(title="Along the band", xlabel="frequency [MHz]", ylabel="west [°]")
    figure.colorbar(shown, ax=band, label="restored ΔT_b [mK]")
    shown = depth.imshow(
        error[..., z : z + SLAB].mean(axis=2).T, origin="lower", extent=(*x_ends, *y_ends)
    )
    depth.set(title="Error of one cell there", xlabel="west [°]")
    figure.colorbar(shown, ax=depth, label="mK")
    return figure
