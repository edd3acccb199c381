"""The range of hydrogen that a wide model is trained for, and that suites can be drawn from."""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

from pydantic import Field, ValidationError, WrapValidator

from pipeline.config.section import Section

Range = tuple[float, float]


def _within(lowest: float, highest: float) -> WrapValidator:
    def check(given: Any, parse: Callable[[Any], Range]) -> Range:
        with suppress(ValidationError):
            low, high = parse(given)
            if lowest <= low <= high <= highest and bool not in map(type, given):
                return low, high
        raise ValueError(f"should be [low, high], both from {lowest:g} to {highest:g}")

    return WrapValidator(check)


class Prior(Section):
    """The hydrogen's ranges, for `training.prior = "wide"` and for suites with `from_prior`."""

    omega_hi_factor: Annotated[Range, _within(0.01, 100)] = Field((0.5, 2.0))
    """Ω_HI over that of the run's hydrogen, drawn evenly in its logarithm. From 0.01 to 100."""
    m_min_factor: Annotated[Range, _within(0.1, 10)] = Field((0.333, 3.0))
    """Multiplies M_min, or moves your own M_HI(M) along M, likewise. From 0.1 to 10."""
    slope_shift: Annotated[Range, _within(-0.5, 0.5)] = Field((-0.2, 0.2))
    """Is added to the logarithmic slope of M_HI(M). From −0.5 to 0.5."""
    line_width_scale: Annotated[Range, _within(0, 5)] = Field((0.0, 2.0))
    """Replaces `hydrogen.line_width_scale`. From 0 to 5."""
    scatter: Annotated[Range, _within(0, 1)] = Field((0.0, 0.4))
    """Replaces `hydrogen.scatter`. From 0 to 1 dex."""
    diffuse_fraction: Annotated[Range, _within(0, 1)] = Field((0.0, 0.3))
    """Replaces `hydrogen.diffuse_fraction`. From 0 to 1."""
