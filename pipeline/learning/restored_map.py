"""A restored map, and what the networks that predict its errors are told about it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import gaussian_filter1d

from pipeline.instrument.coverage import Coverage
from pipeline.learning.trust import circumstances
from pipeline.mesh import fft

# Wavenumbers here are in the Nyquist's. Features are logarithmic in them above the knee.
BAND_EDGES, KNEE = (0.17, 0.48), 0.03
BANDS = len(BAND_EDGES) + 1


def band_shares(k: np.ndarray) -> list[np.ndarray]:
    """How the power at each wavenumber is shared between the bands."""
    low, middle = (np.exp(-np.square(np.square(k / np.float32(edge)))) for edge in BAND_EDGES)
    return [low, (middle - low).clip(0), 1 - middle]


@dataclass(frozen=True, eq=False)
class RestoredMap:
    cube: np.ndarray
    coverage: Coverage
    mean_tb: float
    """The inferred one, in mK like the cube."""
    hydrogen: np.ndarray
    """Its point of the prior, if the model has one."""

    @cached_property
    def wavenumbers(self) -> tuple[np.ndarray, np.ndarray]:
        """k⊥ by (kx, ky, 1), and k∥."""
        grid = self.coverage.delay.grid
        kx, ky, kz = (np.float32(k / grid.nyquist) for k in grid.wavenumbers())
        return np.hypot(kx, ky), kz.ravel()

    @cached_property
    def shares(self) -> list[np.ndarray]:
        return band_shares(np.hypot(*self.wavenumbers))

    @cached_property
    def modes(self) -> np.ndarray:
        return fft.forward(self.cube)

    @cached_property
    def band_rms(self) -> np.ndarray:
        """In mK, where the sky is seen."""
        power = np.abs(self.modes) ** 2
        power[..., 1:-1] *= 2
        variances = np.array([np.vdot(power, share) for share in self.shares]) / self.cube.size**2
        return np.sqrt(variances / np.mean(self.coverage.gain**2)) + 1e-6 * self.mean_tb

    @property
    def unit(self) -> float:
        """Of the errors, in mK."""
        return float(self.band_rms[1])

    @cached_property
    def description(self) -> np.ndarray:
        noise = np.log1p(self.coverage.noise_level / self.unit)
        strengths = np.log(self.band_rms / self.mean_tb)
        survey = circumstances(self.coverage, self.mean_tb)
        first = [noise - 1, self.coverage.size()[0]]
        return np.concatenate([first, strengths, survey, self.hydrogen], dtype=np.float32)

    def cube_of(self, modes: np.ndarray) -> np.ndarray:
        """With this one's shape, whose number of channels may be odd."""
        return fft.inverse(modes, out=np.empty_like(self.cube, np.float32, "C"))

    def kept(self) -> np.ndarray:
        """True for each mode that was observed."""
        (k_perp, k_par), weight = self.wavenumbers, self.coverage.uv_weight
        # The weights are those of ky ≥ 0, and each stands for its conjugate too.
        sampled = np.hstack([weight, np.roll(weight[::-1], 1, axis=0)[:, -2:0:-1]]) > 0.5
        return (k_par > self._edge(k_perp)) & sampled[..., None]

    def mode_features(self, k_perp: np.ndarray, k_par: np.ndarray, kept: np.ndarray) -> np.ndarray:
        logs = [np.arcsinh(k / KNEE) / 2 - 1 for k in (k_perp, k_par, np.hypot(k_perp, k_par))]
        above = np.tanh(10 * (k_par - self._edge(k_perp)))
        features = [*logs, 2 * k_perp - 1, 2 * k_par - 1, k_perp == 0, k_par == 0, above, kept]
        return np.stack(np.broadcast_arrays(*features), axis=-1, dtype=np.float32)

    def cell_features(self) -> tuple[np.ndarray, ...]:
        """The restored density on three scales, and how well each cell and its channel are seen."""
        low, middle, _ = self.shares
        smoothed = [self.cube_of(self.modes * share) for share in (low, low + middle)]
        scales = np.sqrt(np.cumsum(self.band_rms**2), dtype=np.float32)
        densities = [
            np.arcsinh(x / rms) for x, rms in zip([*smoothed, self.cube], scales, strict=True)
        ]
        noise, gain, lost = self.coverage.cell_inputs()
        nearby = [gaussian_filter1d(lost[0, 0], cells, mode="constant", cval=1) for cells in (2, 6)]
        return np.broadcast_arrays(*densities, noise, gain, lost, *(2 * one for one in nearby))

    def _edge(self, k_perp: np.ndarray) -> np.ndarray:
        nyquist = self.coverage.delay.grid.nyquist
        return self.coverage.delay.edge(k_perp * nyquist) / nyquist
