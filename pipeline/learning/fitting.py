"""Fitting a model's errors, and its trust check, to restored mocks by maximum likelihood."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.learning import trust
from pipeline.learning.network import Network
from pipeline.learning.posterior import CELLS, SPECTRUM, ErrorModel, spread_network
from pipeline.learning.restored_map import BANDS, band_shares
from pipeline.learning.trials import Trials

# Each network leaves out one fold of the mocks, on which its misses are then measured.
FOLDS, FEW_MOCKS = 4, 16
BATCH, RATE, DECAY = 512, 0.01, 0.05
CELL_BATCH = 4096  # A cell says far less than a bin of modes.
# Noise of this rms on what describes a mock keeps a network from learning the mocks by heart.
JITTER = 0.07
FEWEST_STEPS, STEPS_PER_MOCK = 250, 7
ENOUGH_MODES = 1e5  # In a mock.
# A bin counts for no more than so many modes, so that the largest scales are fitted well too.
MOST_MODES = 8
# Of the true power. Without noise the observed modes have no error at all.
LEAST_ERROR = 1e-4
AMPLITUDE_DOUBT = 0.2  # So that the mocks with the least noise do not decide G for all.

Loss = Callable[[Tensor, Tensor], Tensor]
"""Of a network's outputs and their targets, by row."""


def fit_errors(trials: Trials) -> ErrorModel:
    folds, descriptions = _folds(trials), trials.descriptions
    counts, effort = trials.mode_counts, _effort(trials)
    weights = counts / (1 + counts / MOST_MODES)
    least = _least_errors(trials, weights)
    data = trials.mode_features, descriptions, np.dstack([trials.powers, least])
    spectrum = np.array(
        [_fit(effort, SPECTRUM, _mode_loss, *data, weights * ~out[:, None]) for out in folds]
    )
    answers = np.empty((*counts.shape, 2), np.float32)
    for network, out in zip(spectrum, folds, strict=True):
        answers[out] = SPECTRUM(network, trials.mode_features[out], descriptions[out, None])

    everywhere = np.ones(trials.cell_squares.shape[:2])
    by_cell = trials.cell_features, descriptions, trials.cell_squares
    cells = _fit(effort, CELLS, _cell_loss, *by_cell, everywhere, CELL_BATCH)
    misses = np.hstack([*_misses(trials, answers, least), trials.hydrogen_misses])
    extent = descriptions.min(axis=0), descriptions.max(axis=0)
    return ErrorModel(
        spectrum, cells, *_fit_spreads(effort, descriptions, misses), *extent, len(misses)
    )


def _fit_spreads(
    effort: float, descriptions: np.ndarray, misses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weights of `spread_network`, and the correlation between the misses of G and of S."""
    network, nothing = spread_network(misses.shape[1] - 2 * BANDS), descriptions[:, None, :0]
    targets = misses[:, None].astype(np.float32)
    weights = _fit(
        effort, network, _spread_loss, nothing, descriptions, targets, np.ones((len(misses), 1))
    )
    pulls = _pulls(
        *map(torch.from_numpy, (network(weights, nothing[:, 0], descriptions), targets[:, 0]))
    )
    clipped = pulls[:, : 2 * BANDS].clip(-3, 3).numpy()
    # A little of each miss is its own, so that the matrix always has a root.
    products = clipped.T @ clipped / len(clipped) + 0.01 * np.eye(2 * BANDS, dtype=np.float32)
    return weights, products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))


def fit_trust(trials: Trials) -> trust.TrustModel:
    folds, values, survey = _folds(trials), trials.statistics, trials.survey
    data, every = (trust.questions(values), survey, values[..., None]), np.ones(values.shape)
    networks = np.array(
        [
            _fit(_effort(trials), trust.NETWORK, _trust_loss, *data, every * ~out[:, None])
            for out in folds
        ]
    )
    unseen = [
        trust.scores(one[None], values[out], survey[out])
        for one, out in zip(networks, folds, strict=True)
    ]
    limits = np.quantile(np.hstack(unseen), 1 - trust.FALSE_ALARMS, axis=1)
    limits = np.maximum(limits, [test.least_limit for test in trust.TESTS])
    # A few mocks say little about the tails.
    limits *= 1 + FEW_MOCKS / len(values)
    return trust.TrustModel(networks, survey.min(axis=0), survey.max(axis=0), limits)


def _effort(trials: Trials) -> float:
    """The share of the steps and of the batch that mocks of this size are worth."""
    return float(np.clip(trials.mode_counts.sum(axis=1).mean() / ENOUGH_MODES, 0.04, 1) ** 0.5)


def _folds(trials: Trials) -> np.ndarray:
    """By fold, True for its mocks."""
    order = np.random.default_rng(0).permutation(len(trials.descriptions))
    return order % FOLDS == np.arange(FOLDS)[:, None]


def _error_power(gain: Any, own: Any, cross: Any, true: Any) -> Any:
    return true * (1 + LEAST_ERROR) - 2 * gain * cross + gain**2 * own


def _least_errors(trials: Trials, weights: np.ndarray) -> np.ndarray:
    """By mock and bin, the error's power under the smooth G that is best for that very mock.

    S is fitted to this. What a predicted G misses is drawn apart, and must not count twice.
    """
    own, cross, true = np.moveaxis(trials.powers.astype(float), -1, 0)
    terms = np.dstack([trials.mode_features, np.ones_like(own)])
    weighted = (terms * (weights / (own + true + 1e-12))[..., None]).mT
    best = np.linalg.pinv(weighted @ (terms * own[..., None]), 1e-6) @ (weighted @ cross[..., None])
    return _error_power((terms @ best)[..., 0], own, cross, true).astype(np.float32)


def _misses(
    trials: Trials, answers: np.ndarray, least: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """By mock and band, how far the predicted G and S were off."""
    gain, power = answers[..., 0], np.exp(answers[..., 1])
    own, cross, _ = np.moveaxis(trials.powers, -1, 0)
    k = np.hypot(*((trials.mode_features[..., axis] + 1) / 2 for axis in (3, 4)))
    counts = trials.mode_counts * np.array(band_shares(k))

    def total(values: np.ndarray) -> np.ndarray:
        return np.sum(counts * values, axis=-1).T + 1e-12

    return total(gain * cross) / total(gain**2 * own) - 1, np.log(total(least) / total(power)) / 2


def _mode_loss(answers: Tensor, targets: Tensor) -> Tensor:
    (gain, log_power), (own, cross, true, least) = answers.T, targets.T
    expected = log_power.detach().exp() + AMPLITUDE_DOUBT**2 * own
    return (
        _error_power(gain, own, cross, true) / expected + least * torch.exp(-log_power) + log_power
    )


def _pulls(answers: Tensor, misses: Tensor) -> Tensor:
    means = torch.zeros_like(misses)
    means[:, : 2 * BANDS] = answers[:, : 2 * BANDS]
    return (misses - means) * torch.exp(-answers[:, 2 * BANDS :])


def _spread_loss(answers: Tensor, misses: Tensor) -> Tensor:
    """Laplace's, so that a few mocks do not decide. For a Gaussian its best scale is the rms."""
    return (np.sqrt(np.pi / 2) * _pulls(answers, misses).abs() + answers[:, 2 * BANDS :]).mean(
        dim=1
    )


def _cell_loss(log_variances: Tensor, squares: Tensor) -> Tensor:
    return (squares * torch.exp(-log_variances) + log_variances).mean(dim=1)


def _trust_loss(answers: Tensor, values: Tensor) -> Tensor:
    mean, log_scatter = answers.T
    return ((values[:, 0] - mean) * torch.exp(-log_scatter)) ** 2 / 2 + log_scatter


def _fit(
    effort: float,
    network: Network,
    loss: Loss,
    own: np.ndarray,
    shared: np.ndarray,
    targets: np.ndarray,
    chances: np.ndarray,
    batch: int = BATCH,
) -> np.ndarray:
    """`shared` is by mock, and the others by mock and row. Rows are drawn with these `chances`."""
    # Threads only slow networks this small.
    torch.set_num_threads(1)
    random, batch = np.random.default_rng(0), round(effort * batch)
    steps = round(effort * (FEWEST_STEPS + STEPS_PER_MOCK * len(shared)))
    drawn = random.choice(
        chances.size, (steps, batch), p=chances.ravel() / chances.sum(dtype=float)
    )
    weights = torch.tensor(network.initial(own.shape[-1] + shared.shape[-1], random))
    optimiser = torch.optim.AdamW([weights.requires_grad_()], weight_decay=DECAY, fused=True)
    for step, (mocks, rows) in enumerate(zip(*np.divmod(drawn, chances.shape[1]), strict=True)):
        jitter = JITTER * random.standard_normal((batch, shared.shape[1]), np.float32)
        inputs, wanted = (
            (own[mocks, rows], shared[mocks] + jitter),
            torch.from_numpy(targets[mocks, rows]),
        )
        optimiser.zero_grad()
        loss(network(weights, *map(torch.from_numpy, inputs)), wanted).mean().backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimiser.param_groups[0]["lr"] = RATE * min((step + 1) / 20, 1 - step / steps)
        optimiser.step()
    return weights.detach().numpy()
