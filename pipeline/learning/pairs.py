"""Training samples as a torch Dataset, for users' own training loops."""

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from pipeline.learning.samples import Sampler
from pipeline.numerics.threads import thread_pool


class Pairs(Dataset[tuple[Tensor, Tensor]]):
    """(observed, true) crops of ΔT_b in mK. An index gives the same pair in any process."""

    def __init__(self, sampler: Sampler, length: int) -> None:
        self._sampler, self._length = sampler, length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        # On one thread, since a DataLoader spreads the work by its processes.
        with thread_pool() as pool:
            observed, true = pool.submit(self._pair, range(self._length)[index]).result()
        return torch.from_numpy(observed), torch.from_numpy(true)

    def _pair(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        (sample,) = self._sampler.from_block(number, [number])
        true, noisy = sample.pair * np.float32(sample.mean_tb)
        observed = noisy if sample.coverage else self._sampler.telescope.filter(noisy)
        return np.ascontiguousarray(observed), true
