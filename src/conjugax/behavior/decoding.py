"""Inference in a chain of discrete states, from NumPy potentials of any length."""

import math
from collections.abc import Callable

import jax
import numpy as np
from jax.typing import ArrayLike

from conjugax.chains import DiscreteChain
from conjugax.runtime.compiling import jit

# Chains are padded to one of these lengths, or to a multiple of the second, so that they share compiled programs.
_BRIEF = 2**10
_USUAL = 2**14
# Nats a frame. Without them, rounding would decide between tied paths, and so the kernels and JAX would differ.
_TIE_BREAK = 1e-4


def most_probable(initial: np.ndarray, transition: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """`DiscreteChain.mode`."""
    return np.asarray(_mode(*_padded(initial, transition, evidence)))[: len(evidence)]


def decoder(evidence: np.ndarray) -> Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, float]]:
    """A function from the initial and transition potentials to the chain's mode and log normaliser, in float64."""
    frames = len(evidence)
    size = _BRIEF if frames <= _BRIEF else _USUAL * math.ceil(frames / _USUAL)
    padded: ArrayLike = np.concatenate([evidence, np.zeros((size - frames, evidence.shape[1]))])
    if size > _USUAL:  # or each call would copy it
        with jax.enable_x64(True):
            padded = jax.device_put(padded)

    def decode(initial: np.ndarray, transition: np.ndarray) -> tuple[np.ndarray, float]:
        with jax.enable_x64(True):
            path, log_normalizer = _mode_and_normalizer(
                initial, transition, padded, np.array(frames, np.int32)
            )
        return np.asarray(path)[:frames], float(log_normalizer)

    return decode


def expected_transitions(initial: np.ndarray, transition: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """The expected number of steps [from, to] under `DiscreteChain`."""
    return np.asarray(_transitions(*_padded(initial, transition, evidence)))


def bouts_of(log_odds: np.ndarray, cost: float) -> np.ndarray:
    """Where a two-state chain is on, given each frame's `log_odds` (T,) for that and the `cost` of a switch.

    Of equally good paths, it takes the one that is on least.
    """
    if not (log_odds > 0).any():
        return np.zeros(len(log_odds), bool)
    evidence = np.stack([np.zeros_like(log_odds), log_odds - _TIE_BREAK], 1)
    return most_probable(np.array([0, -cost]), cost * (np.eye(2) - 1), evidence) == 1


def _padded(initial: np.ndarray, transition: np.ndarray, evidence: np.ndarray) -> tuple[np.ndarray, ...]:
    """A chain's arguments in float32, padded to a power of two."""
    frames = len(evidence)
    padded = np.zeros((max(_USUAL, 1 << frames.bit_length()), evidence.shape[1]), np.float32)
    padded[:frames] = evidence
    return initial.astype(np.float32), transition.astype(np.float32), padded, np.array(frames, np.int32)


@jit
def _mode(initial: jax.Array, transition: jax.Array, evidence: jax.Array, length: jax.Array) -> jax.Array:
    return DiscreteChain(initial, transition, evidence, length).mode()


@jit
def _mode_and_normalizer(*potentials: ArrayLike) -> tuple[jax.Array, jax.Array]:
    chain = DiscreteChain(*potentials)
    return chain.mode(), chain.log_normalizer()


@jit
def _transitions(
    initial: jax.Array, transition: jax.Array, evidence: jax.Array, length: jax.Array
) -> jax.Array:
    return DiscreteChain(initial, transition, evidence, length).expected_statistics()[1]
