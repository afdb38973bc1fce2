"""Inference in a chain of discrete states, from NumPy potentials of any length."""

import jax
import numpy as np

from conjugax.chains import DiscreteChain
from conjugax.runtime.compiling import jit

_SHORTEST = 2**14


def most_probable(initial: np.ndarray, transition: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """`DiscreteChain.mode`."""
    return np.asarray(_mode(*_padded(initial, transition, evidence)))[: len(evidence)]


def expected_transitions(initial: np.ndarray, transition: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """The expected number of steps [from, to] under `DiscreteChain`."""
    return np.asarray(_transitions(*_padded(initial, transition, evidence)))


def bouts_of(log_odds: np.ndarray, cost: float) -> np.ndarray:
    """Where a two-state chain is on, given each frame's `log_odds` (T,) for that and the `cost` of a switch."""
    if not (log_odds > 0).any():
        return np.zeros(len(log_odds), bool)
    evidence = np.stack([np.zeros_like(log_odds), log_odds], 1)
    return most_probable(np.array([0, -cost]), cost * (np.eye(2) - 1), evidence) == 1


def _padded(initial: np.ndarray, transition: np.ndarray, evidence: np.ndarray) -> tuple[np.ndarray, ...]:
    """A chain's arguments, padded to a power of two so that recordings share a compiled program."""
    frames = len(evidence)
    padded = np.zeros((max(_SHORTEST, 1 << frames.bit_length()), evidence.shape[1]), np.float32)
    padded[:frames] = evidence
    return initial.astype(np.float32), transition.astype(np.float32), padded, np.array(frames, np.int32)


@jit
def _mode(initial: jax.Array, transition: jax.Array, evidence: jax.Array, length: jax.Array) -> jax.Array:
    return DiscreteChain(initial, transition, evidence, length).mode()


@jit
def _transitions(
    initial: jax.Array, transition: jax.Array, evidence: jax.Array, length: jax.Array
) -> jax.Array:
    return DiscreteChain(initial, transition, evidence, length).expected_statistics()[1]
