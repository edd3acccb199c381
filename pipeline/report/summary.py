"""One page on what was found in an observer's images, and what was done with them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from pipeline.config import Config
from pipeline.formats.images import Image
from pipeline.instrument.imagined import DEPTHS, MOST_FLAGS_LEARNT
from pipeline.instrument.layout import Layout, pixel_sizes
from pipeline.report.canvas import inline, panels
from pipeline.report.pages import render

NEAR_REDSHIFT = 0.15
MOST_DEPTH_RATIO = 2  # Training knows only pointings of one depth.
USUAL_SIGNAL = 4  # At most, in the mean T_b.
SLAB = 4  # Cells.


@dataclass(frozen=True, eq=False)
class Part:
    layout: Layout
    flagged: float
    noise: float
    """The rms of one cell in mK, at the centre of a typical pointing."""
    hours: float
    """In which the model's own array would reach that."""
    signal: float
    """The rms in mK that the filter leaves beside the noise."""
    mean_tb: float
    """The model's, at this redshift."""
    pointings: int
    corrected: int
    depth_ratio: float
    janskys: float
    """These four are as in `Reduced`."""
    hydrogen: Mapping[str, Mapping[str, float]]

    @property
    def redshift(self) -> float:
        return 1 / self.layout.scale_factor - 1


@dataclass(frozen=True, eq=False)
class Summary:
    images: Sequence[Image]
    config: Config
    dish_diameter: float
    given_noise: float | None
    layout: Layout
    planned_parts: int
    parts: Sequence[Part]

    def cautions(self) -> list[str]:
        found, own = [], self.config.box.redshift
        if lost := self.planned_parts - len(self.parts):
            found.append(f"{lost} of the band's parts had too few channels, and were left out.")
        if any(abs(part.redshift - own) > NEAR_REDSHIFT for part in self.parts):
            found.append(
                f"The model learnt z = {own:g}, so far from it the amplitude is uncertain."
            )
        if any(part.hours < min(fewest for (fewest, _), _ in DEPTHS) for part in self.parts):
            found.append("The images are noisier than any that the model learnt from.")
        if any(part.flagged > MOST_FLAGS_LEARNT for part in self.parts):
            found.append(
                f"Over {MOST_FLAGS_LEARNT:.0%} of the channels are flagged, so little comes back."
            )
        if lost := len(self.images) - min(part.pointings for part in self.parts):
            found.append(f"{lost} of the pointings had too few data, and were left out.")
        if any(part.depth_ratio > MOST_DEPTH_RATIO for part in self.parts):
            found.append("The pointings' depths differ widely, so restore them in groups.")
        if any(
            part.signal > max(USUAL_SIGNAL * part.mean_tb, part.noise / 3) for part in self.parts
        ):
            found.append("The filter leaves more than hydrogen would, which may be foregrounds.")
        return found


def summary_page(summary: Summary, restored: xr.DataArray) -> str:
    return render(
        "summary.html",
        [],
        summary=summary,
        pixel=np.degrees(pixel_sizes(summary.images[0]).max()) * 3600,
        cell=np.degrees(summary.layout.pixel) * 3600,
        figure=inline(_maps(restored, summary.layout)),
    )


def _maps(restored: xr.DataArray, layout: Layout) -> Figure:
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
    shown = depth.imshow(mean_weight.T, origin="lower", extent=(*x_ends, *y_ends))
    depth.set(title="Mean weight", xlabel="west [°]")
    figure.colorbar(shown, ax=depth, label="1/mK²")
    return figure
