"""The bound of a structured VAE, and its gradients (Johnson, Duvenaud, Wiltschko, Datta and Adams 2016).

An encoder's potential r(x) stands in for the likelihood ℓ(x) = log p(y | x), which makes the model conjugate. Mean
field then finds the local beliefs q that maximise the surrogate bound L̂. The true bound there is

    L = L̂ + E_q[ℓ(x) − r(x)].

L̂ is stationary in q, so its gradient in the global blocks' expected statistics is the engine's message to them,
as in SVI. The second term, the encoder's error, adds a correction through the way that q moves. A gradient in
expected statistics is the natural gradient in natural parameters, so no Fisher matrix is formed.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief, Beliefs
from conjugax.energy.energy import Energy, Inferred
from conjugax.energy.factors.recognition import (
    LATENT,
    Latents,
    PerFrame,
    Recognition,
    latent_message,
    recognition_of,
)
from conjugax.inference.svae.adjoint import Solved, solve_adjoint

Scalar = Float[Array, ""]
Statistics = Mapping[str, PyTree]
Differentiation = Literal["implicit", "unrolled", "dropped"]
# (energy, natural parameters of the latent, batch, f) -> an estimate of E[f(x)] that is differentiable in them
Average = Callable[[Energy, PyTree, Batch, Callable[[Latents], PerFrame]], PerFrame]


class Solver(NamedTuple):
    """How far mean field runs, and how the gradient passes through it."""

    differentiation: Differentiation
    sweeps: int
    tolerance: float  # nats a frame


class Gradients(NamedTuple):
    """The local part of the bound, and its gradients."""

    bound: Scalar
    messages: Statistics  # of the surrogate, in the global blocks' statistics
    corrections: Statistics  # of the encoder's error, in the same
    potentials: Recognition
    decoder: PyTree
    solved: Solved
    statistics: Statistics  # of the local blocks


def with_potentials(prior: Energy, potentials: Recognition) -> Energy:
    """The surrogate model."""
    return eqx.tree_at(lambda energy: energy.factors, prior, (*prior.factors, potentials))


def one_draw(key: PRNGKeyArray) -> Average:
    """The reparameterised estimate."""
    return lambda energy, natural, batch, f: f(energy.locals[LATENT].sample(natural, batch, key).value)


def bound(inferred: Inferred, likelihood: Callable[[Latents], PerFrame], average: Average) -> Scalar:
    """L, less the global blocks' KL, at the surrogate model's beliefs. It holds whether or not they have settled."""
    energy, _, batch, surrogate = inferred
    potentials = recognition_of(energy)
    natural = latent_message(inferred)
    return surrogate + batch.total(
        average(energy, natural, batch, lambda x: likelihood(x) - potentials.at(x))
    )


def gradients(
    prior: Energy,
    statistics: Statistics,
    potentials: Recognition,
    likelihood: Callable[[PyTree, Latents], PerFrame],
    decoder: PyTree,
    batch: Batch,
    average: Average,
    solver: Solver,
    start: Statistics | None = None,
) -> Gradients:
    """Differentiates L.

    Args:
        prior: an energy whose first local block is the latent.
        statistics: those of its global blocks, but for any that are `Fixed`.
        likelihood: ℓ of each frame, given the decoder's weights and the latents.
        start: statistics of the local blocks for mean field to carry on from.
    """

    def model(statistics: Statistics, potentials: Recognition) -> tuple[Energy, Beliefs]:
        fixed = {
            name: block.point(block.start())
            for name, block in prior.globals.items()
            if name not in statistics
        }
        return with_potentials(prior, potentials), fixed | _believed(statistics)

    def sweep(local: Statistics, given: tuple) -> tuple[Statistics, Scalar]:
        energy, beliefs = model(*given)
        found, surrogate = energy.sweep(beliefs, batch, local, None)
        return {name: belief.statistics for name, belief in found.items()}, surrogate

    def error(local: Statistics, given: tuple, decoder: PyTree) -> tuple[Scalar, Statistics]:
        if mode == "unrolled":
            local, _ = jax.lax.scan(lambda local, _: sweep(local, given), local, length=solver.sweeps)
        energy, beliefs = model(*given)
        natural = energy.message(LATENT, {**beliefs, **_believed(local)}, batch.unweighted())
        # r is held still here: its direct effect on this term cancels its effect on L̂, noise and all.
        errors = average(energy, natural, batch, lambda x: likelihood(decoder, x) - potentials.at(x))
        return batch.total(errors), local

    given = statistics, potentials
    energy, beliefs = model(*given)
    mode = None if prior.exact else solver.differentiation
    local = start or energy.local_start(beliefs, batch)
    if mode in ("implicit", "dropped"):
        local = energy.infer(beliefs, batch, local, solver.sweeps, tolerance=solver.tolerance).statistics
    (gap, local), (pull, direct, to_decoder) = jax.value_and_grad(error, (0, 1, 2), True)(
        local, given, decoder
    )

    if mode == "implicit":
        # At a fixed point u = T(u, given), a pull c on u acts on `given` as w = c + (∂T/∂u)'w does through one sweep.
        settled, transpose, surrogate = jax.vjp(sweep, local, given, has_aux=True)
        pull, solved = solve_adjoint(lambda w: transpose(w)[0], pull, solver.sweeps, solver.tolerance**0.5)
        direct = jax.tree.map(jnp.add, direct, transpose(pull)[1])
    else:
        settled, surrogate = sweep(local, given)
        solved = Solved(*jnp.zeros((2, batch.shape[0])))

    corrections, to_potentials = direct
    if solver.differentiation == "dropped":
        corrections = jax.tree.map(jnp.zeros_like, corrections)
    message = functools.partial(energy.message, beliefs={**beliefs, **_believed(settled)}, batch=batch)
    messages = {name: message(name) for name in statistics}
    return Gradients(surrogate + gap, messages, corrections, to_potentials, to_decoder, solved, settled)


def _believed(statistics: Statistics) -> dict[str, Belief]:
    return {name: Belief(part) for name, part in statistics.items()}
