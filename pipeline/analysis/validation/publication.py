"""The `paper` recipes against what Yu & Wang (arXiv:2602.03313) report."""

from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.analysis.bao.boxes import jackknife
from pipeline.analysis.fidelity import noise_crossing
from pipeline.analysis.validation.check import Check, Finding, Plot, allowance
from pipeline.config import Config
from pipeline.config.physics import Cosmology, Halos
from pipeline.instrument.dishes import SKA_DIAMETER, observing_dishes
from pipeline.mesh import fft
from pipeline.mesh.grid import Grid
from pipeline.mesh.spectra import shell_power
from pipeline.numerics.constants import REST_FREQUENCY

LIGHTEST_HALO = 1.38e12  # Msun/h
CROSSING_RANGE = (0.25, 0.45)  # h/Mpc
LIGHTEST_FEW = 5


def has_its_geometry(config: Config) -> bool:
    box = config.box
    return config.cosmology == Cosmology() and box.redshift == 1 and box.cell_size == 2


def changed_noise(config: Config) -> set[str]:
    """The noise settings that depart from the paper's, whose dishes are all of 15 m."""
    changed = set(config.noise.model_dump(exclude_defaults=True, exclude={"dish_diameter"}))
    _, diameter = observing_dishes(config.noise, REST_FREQUENCY * config.box.scale_factor)
    return changed if diameter == SKA_DIAMETER else changed | {"dish_diameter"}


def has_its_noise(config: Config) -> bool:
    """Under either recipe, and for any time."""
    return has_its_geometry(config) and changed_noise(config) <= {"recipe", "hours"}


def has_its_hydrogen(config: Config) -> bool:
    free = {"calibration_boxes", "line_width_scale"}
    changed = config.hydrogen.model_dump(exclude_defaults=True, exclude=free)
    is_printed = changed == {"recipe": "paper"} and not config.hydrogen.width_scale
    return has_its_geometry(config) and is_printed


def has_its_halos(config: Config) -> bool:
    return has_its_hydrogen(config) and config.halos == Halos(finder="rockstar")


def has_its_survey(config: Config) -> bool:
    return has_its_hydrogen(config) and changed_noise(config) == {"recipe"}


def check_lightest_halo(masses: np.ndarray) -> Check:
    """A catalogue that is large enough has several halos on its floor, and so no allowance."""
    lightest = np.sort(masses[masses > 0])[:LIGHTEST_FEW]
    slack = np.ptp(lightest) if len(lightest) == LIGHTEST_FEW else np.inf
    measured = lightest[0] if len(lightest) else np.nan
    return Check.within("Lightest Rockstar halo", "paper", measured, LIGHTEST_HALO, 0.01, slack)


def check_crossing(
    grid: Grid, signals: Sequence[np.ndarray], noises: Sequence[np.ndarray]
) -> Iterator[Finding]:
    """Where the noise overtakes the signal, from as many cubes of each."""
    spectra = [[shell_power(grid, fft.forward(c)) for c in cubes] for cubes in (signals, noises)]
    k = spectra[0][0].k.values
    signal, noise = (np.array([box.power for box in boxes]) for boxes in spectra)

    def crossing(signal: np.ndarray, noise: np.ndarray) -> float:
        # Noise that never overtakes has missed the range by at least this much.
        return np.fmin(noise_crossing(k, signal.sum(axis=0), noise.sum(axis=0)), k[-1])

    value, error = jackknife(crossing, signal, noise)
    name, slack = "k at which the noise overtakes the signal", float(allowance(error, len(signal)))
    yield Check(name, "paper: about 0.3", float(value), *CROSSING_RANGE, slack)
    means, labels = (signal.mean(axis=0), noise.mean(axis=0)), ("signal", "noise")
    yield Plot("Power [mK² (Mpc/h)³]", "k [h/Mpc]", k, *means, labels, log_y=True)
