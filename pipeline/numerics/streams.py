"""Random numbers addressed by seed, stage and position, and so independent of order and threads.

The generator is SplitMix64 (Steele, Lea & Flood 2014) used by counter. Stores regenerate their
noise from it, so its output is part of their format.
"""

import hashlib

import numpy as np

from pipeline.numerics.jit import inline


def stream_key(seed: int, stage: str) -> np.uint64:
    """The key of one stage's stream for one seed."""
    name = f"{stage}/{seed}".encode()
    return np.uint64(int.from_bytes(hashlib.sha256(name).digest()[:8], "little"))


def frozen_random(seed: int, stage: str) -> np.random.RandomState:
    """For the few draws outside kernels. NumPy has promised never to change this generator."""
    return np.random.RandomState(int(stream_key(seed, stage)) % 2**32)


@inline
def bits(key: np.uint64, counter: int) -> np.uint64:
    """64 random bits, which may serve as the key of a sub-stream."""
    z = key + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inline
def uniform(key: np.uint64, counter: int) -> float:
    """A draw from the open interval (0, 1)."""
    return (np.int64(bits(key, counter) >> np.uint64(12)) + 0.5) * 2.0**-52


@inline
def polar_normal(key: np.uint64, counter: int) -> tuple[np.float32, np.float32]:
    """Modulus and phase of a complex normal draw whose mean square modulus is 1."""
    word = bits(key, counter)
    tail = np.float32(np.int64(word >> np.uint64(24)) + 1) * np.float32(2.0**-40)
    turn = np.float32(np.int64(word & np.uint64(0xFFFFFF))) * np.float32(2.0**-24)
    return np.sqrt(-np.log(tail)), np.float32(2 * np.pi) * turn


@inline
def mean_one_lognormal(key: np.uint64, counter: int, dex: float) -> float:
    """A factor whose log₁₀ has standard deviation `dex`, and whose mean is 1."""
    modulus, phase = polar_normal(key, counter)
    sigma = dex * np.log(10.0)
    return np.exp(sigma * np.sqrt(2.0) * modulus * np.cos(phase) - sigma**2 / 2)
