"""Training a structured VAE: natural gradients for the graphical model, and any optimiser for the networks."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, final, get_args

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.schema import Needs
from conjugax.energy.belief import Belief, Beliefs, add
from conjugax.energy.blocks.parameters import AbstractConjugate, AbstractGlobal, Global
from conjugax.energy.blocks.states import AbstractStates
from conjugax.energy.constraints.restrict import blocks_with_zeros, family_block, with_blocks
from conjugax.energy.constraints.tables import HeldDirichlet
from conjugax.energy.energy import Energy
from conjugax.energy.factors.recognition import Recognition, unseen
from conjugax.errors import ModelError
from conjugax.families import Dirichlet
from conjugax.inference.conjugate.sweep import sharp_distributions
from conjugax.inference.gradient.stochastic import AbstractStochastic, Scalar, Trainable, Values
from conjugax.inference.svae.refinement import imitation, refine
from conjugax.inference.svae.structured import (
    Differentiation,
    Gradients,
    Solver,
    Statistics,
    gradients,
    one_draw,
)
from conjugax.registry import register
from conjugax.runtime.compiling import jit
from conjugax.runtime.settings import check_choice, check_count, check_positive

_WARM_UP = 50  # updates
_SHARES = 0.25 ** np.arange(8)  # of a change, to try in turn
_MOST_FALLBACKS = 0.25  # the share that passes without a warning
_LEAST_LOG_SHARE = -60.0
_LAST_STEP = 0.05  # of the first
_RECENT = 20  # updates, over which the use of the states is averaged
# A block of states has collapsed when all but its commonest hold under the second share, having held over the first.
_SHARED = 0.1
_DESERTED = 0.005
_DIAGNOSTICS = "fallbacks", "residual", "shortened_steps"


class Structured(Trainable, Protocol):
    """Its values are `encoder`, from a batch to a `Recognition`; `decoder`, with `log_prob`; and `prior.blocks`."""

    @property
    def latent_dim(self) -> int: ...

    @property
    def needs(self) -> Needs: ...

    def prior_energy(self, values: Values) -> Energy: ...

    def refinements_in_training(self, values: Values) -> int: ...

    def encoder_pace(self, start: Values) -> float: ...


class Usage(NamedTuple):
    """Of one block of states."""

    shares: Float[Array, " K"]  # of the recent frames
    spread: Scalar  # the most that all but the commonest state have held

    def after(self, states: Float[Array, "batch time K"], batch: Batch, updates: Array) -> "Usage":
        frames = jnp.einsum("bt,btk->k", batch.weights, states).astype(float)
        news = jnp.where(frames.any(), frames / frames.sum(), self.shares)
        shares = self.shares + (news - self.shares) / jnp.minimum(updates + 1, _RECENT)
        return Usage(shares, jnp.maximum(self.spread, shares.sum() - shares.max()))


class NaturalState(NamedTuple):
    values: Values  # the networks, and the prior's blocks as points
    optimizer: optax.OptState
    messages: Statistics  # each conjugate block's natural parameters, less its prior's
    beliefs: Beliefs
    updates: Int[Array, ""]
    tallies: Mapping[str, Scalar]  # sums over the updates, for `diagnostics`
    restricted: Mapping[str, AbstractGlobal]  # in place of the prior's blocks that started with zeros
    usage: Mapping[str, Usage]
    encoder_pace: Scalar  # the share of the optimiser's steps that the encoder of single frames takes


@final
@register("natural-gradient")
class NaturalGradient(AbstractStochastic):
    """Fits an `SVAE`: natural gradients for the distribution of the prior's parameters, `optimizer` for the networks.

    The objective is a lower bound on the log evidence. `Fitted.diagnostics` has three means over the updates:
    `fallbacks`, the share of items whose implicit solve diverged; `residual`, the relative error of the other solves;
    and `shortened_steps`. It also has `gain` and `repaired`; see docs/reference/models/svae.md. The other settings
    are those of minibatch training. See docs/reference/fitting.md.

    Args:
        step_size: the first natural step, where 1 would forget all earlier minibatches. It decays to a twentieth.
            The correction is shortened wherever it would come near the edge of the valid parameters.
        differentiation: through mean field's fixed point. "implicit" is exact there, in the memory of one sweep;
            "unrolled" stores every sweep; "dropped" ignores how the fixed point moves, and is biased.
        sweeps: the most of mean field in an update, and the most terms in the implicit solve.
        tolerance: mean field stops when a sweep gains less than this, in nats a frame.
        masking: the share of each window that the encoder is not shown, in one block, so that the dynamics must
            carry information. It falls to nothing between a quarter and half of the iterations.
        natural: false follows the plain gradient in the natural parameters, for comparison.
    """

    step_size: float = 0.05
    differentiation: Differentiation = "implicit"
    sweeps: int = 5
    tolerance: float = 1e-4
    masking: float = 0.0
    natural: bool = True

    def __check_init__(self) -> None:
        check_positive("step_size", self.step_size)
        check_choice("differentiation", self.differentiation, get_args(Differentiation))
        check_count("sweeps", self.sweeps)
        for name in ("tolerance", "masking"):
            check_positive(name, getattr(self, name), or_zero=True)
        if self.natural and self.step_size > 1:
            raise ModelError(f"A natural step_size is at most 1, not {self.step_size}.")
        if self.masking >= 1:
            raise ModelError(f"masking is a share of each window, below 1, not {self.masking}.")

    def objection(self, model: Any) -> str | None:
        return None if hasattr(model, "prior_energy") else "it needs a conjugate prior, as an SVAE has"

    def init(self, model: Structured, values: Values, key: PRNGKeyArray, features: int) -> NaturalState:
        return self.init_with(model, values, key, features, {})

    def init_with(
        self,
        model: Structured,
        values: Values,
        key: PRNGKeyArray,
        features: int,
        blocks: Mapping[str, AbstractGlobal],
    ) -> NaturalState:
        zeros = blocks_with_zeros(with_blocks(model.prior_energy(values), blocks), values["prior"].blocks)
        state = self.first_state(model, values, {**blocks, **zeros})
        return state._replace(encoder_pace=jax.device_put(np.float32(model.encoder_pace(values))))

    @jit
    def first_state(
        self, model: Structured, values: Values, restricted: Mapping[str, AbstractGlobal]
    ) -> NaturalState:
        """The pure part of `init`, given the blocks that hold zeros and fixed entries."""
        energy = with_blocks(model.prior_energy(values), restricted)
        beliefs = sharp_distributions(energy, values["prior"].blocks)
        conjugate = [name for stage in energy.stages for name in stage]
        messages = {name: optax.tree.zeros_like(beliefs[name].statistics) for name in conjugate}
        optimizer = self._optimizer(model, values).init(_weights(energy, values))
        tallies = dict.fromkeys(_DIAGNOSTICS, jnp.zeros(()))
        usage = {
            name: Usage(jnp.zeros(block.num_states), jnp.zeros(()))
            for name, block in energy.locals.items()
            if isinstance(block, AbstractStates)
        }
        updates = jnp.zeros((), jnp.int32)
        pace = jnp.ones((), jnp.float32)
        return NaturalState(values, optimizer, messages, beliefs, updates, tallies, restricted, usage, pace)

    def step(
        self, model: Structured, state: NaturalState, batch: Batch, scale: Scalar, key: PRNGKeyArray
    ) -> tuple[NaturalState, Scalar]:
        energy = with_blocks(model.prior_energy(state.values), state.restricted)
        mask_key, draw_key = jax.random.split(key)
        shown = self._masked(batch, state.updates, mask_key)
        potentials, to_encoder = jax.vjp(lambda encoder: encoder(shown), state.values["encoder"])
        found = self._gradients(model, energy, state, potentials, batch, shown, draw_key)
        (gradient,) = to_encoder(found.potentials)
        # An encoder that starts exact has only rounding for its first gradient, which Adam would scale to a full step.
        gradient = jax.tree.map(lambda part: jnp.where(state.updates > 0, part, 0), gradient)
        values, optimizer = self._climb(model, energy, state, found, gradient, batch, scale)
        messages, beliefs, shortened = self._move(energy, state, found, scale)
        beliefs |= {
            name: energy.globals[name].point(values["prior"].blocks[name]) for name in energy.optimized
        }

        news = found.solved.fallback.mean(), found.solved.residual.mean(), shortened
        tallies = dict(zip(_DIAGNOSTICS, news, strict=True))
        tallies = jax.tree.map(jnp.add, dict(state.tallies), tallies)
        objective = found.bound + energy.global_bound(state.beliefs) / scale
        usage = {
            name: own.after(found.statistics[name].states, batch, state.updates)
            for name, own in state.usage.items()
        }
        updates = state.updates + 1
        return NaturalState(
            values,
            optimizer,
            messages,
            beliefs,
            updates,
            tallies,
            state.restricted,
            usage,
            state.encoder_pace,
        ), objective

    def _gradients(
        self,
        model: Structured,
        energy: Energy,
        state: NaturalState,
        potentials: Recognition,
        batch: Batch,
        shown: Batch,
        key: PRNGKeyArray,
    ) -> Gradients:
        """Of the batch's bound, given the potentials that the encoder has read from the frames that it was shown."""
        decoder = state.values["decoder"]
        solver = Solver(self.differentiation, self.sweeps, self.tolerance)
        refined = None
        if steps := model.refinements_in_training(state.values):
            refined = refine(
                energy, state.beliefs, potentials, decoder, shown, steps, model.needs.independent
            )
            solver = solver._replace(
                differentiation="dropped"
            )  # the correction vanishes at the best potentials
        found = gradients(
            energy,
            {name: state.beliefs[name].statistics for name in (*state.messages, *energy.optimized)},
            potentials if refined is None else refined.potentials,
            lambda decoder, x: decoder.log_prob(x, batch),
            decoder,
            unseen(batch, model.latent_dim),
            one_draw(key),
            solver,
            refined and refined.statistics,
        )
        if refined is None:
            return found
        return found._replace(potentials=jax.grad(imitation)(potentials, refined, batch))

    def collapsed(self, state: NaturalState) -> bool:
        usages = jax.device_get(state.usage).values()
        return any(spread > _SHARED and shares.sum() - shares.max() < _DESERTED for shares, spread in usages)

    def estimate(self, model: Structured, state: NaturalState) -> Values:
        energy = with_blocks(model.prior_energy(state.values), state.restricted)
        blocks = energy.estimates(state.beliefs)
        for name, block in energy.globals.items():
            # Training weighed states by exp E[log π]. The mean would give an empty state frames again.
            if isinstance(block, Global) and isinstance(block.prior, Dirichlet):
                blocks[name] = jax.nn.softmax(_log_shares(state.beliefs[name]))
            elif isinstance(block, HeldDirichlet):
                blocks[name] = block.with_shares(
                    jax.nn.softmax(_log_shares(state.beliefs[name]), where=block.free)
                )
        return _with_prior(state.values, blocks)

    def diagnostics(self, state: NaturalState) -> dict[str, float]:
        return {name: float(total) / int(state.updates) for name, total in state.tallies.items()}

    def concern(self, diagnostics: Mapping[str, float]) -> str | None:
        if diagnostics["fallbacks"] <= _MOST_FALLBACKS:
            return None
        return (
            f"The implicit gradient fell back to a biased one for {diagnostics['fallbacks']:.0%} of the items, because "
            'mean field had not settled. Raise `sweeps` in NaturalGradient, or set differentiation="unrolled".'
        )

    def _climb(
        self,
        model: Structured,
        energy: Energy,
        state: NaturalState,
        found: Gradients,
        to_encoder: PyTree,
        batch: Batch,
        scale: Scalar,
    ) -> tuple[Values, optax.OptState]:
        """The optimiser's step, for the networks and any of the prior's blocks that are `Optimized`."""
        weights = _weights(energy, state.values)

        def log_prior(points: Values) -> Scalar:
            beliefs = {name: energy.globals[name].point(point) for name, point in points.items()}
            return energy.global_bound({**state.beliefs, **beliefs}) / scale

        own = jax.grad(log_prior)(weights["prior"])
        points = {name: add([own[name], found.messages[name], found.corrections[name]]) for name in own}
        frames = jnp.maximum(batch.weights.sum(), 1)
        gradient = optax.tree.scale(
            -1 / frames, {"encoder": to_encoder, "decoder": found.decoder, "prior": points}
        )
        change, optimizer = self._optimizer(model, state.values).update(gradient, state.optimizer, weights)
        paced = optax.tree.scale(state.encoder_pace, change["encoder"].reader)
        change["encoder"] = dataclasses.replace(change["encoder"], reader=paced)
        weights = optax.apply_updates(weights, change)
        return _with_prior({**weights, "prior": state.values["prior"]}, weights["prior"]), optimizer

    def _move(
        self, energy: Energy, state: NaturalState, found: Gradients, scale: Scalar
    ) -> tuple[Statistics, dict[str, Belief], Scalar]:
        """The natural step, η ← η + ρ (η⁰ + scale × (message + correction) − η), and the share that was shortened.

        A fit starts from points, which have no η. So at first they are held, while the messages are averaged.
        """
        assert self.iterations is not None
        warm_up = min(_WARM_UP, self.iterations // 10 + 1)
        rate = optax.cosine_decay_schedule(self.step_size, self.iterations, _LAST_STEP)(state.updates)
        messages = {}
        beliefs = dict(state.beliefs)
        cuts = [jnp.zeros(0)]
        for name, old in state.messages.items():
            block = energy.globals[name]
            previous = state.beliefs[name]
            assert isinstance(block, AbstractConjugate)
            target = add([optax.tree.scale(scale, found.messages[name]), energy.prior_message(name, beliefs)])
            towards = optax.tree.sub(target, old)
            averaged = optax.tree.add_scale(old, 1 / (state.updates + 1.0), towards)
            correction = optax.tree.scale(rate * scale, found.corrections[name])
            if self.natural:
                # SVI's part averages valid messages, so only the correction can leave the domain.
                moved, cut = stepped(block, optax.tree.add_scale(old, rate, towards), correction)
            else:
                direction = optax.tree.add_scale(correction, rate, towards)
                moved, cut = stepped(block, old, _times_fisher(block, old, direction))
            messages[name] = optax.tree.where(state.updates < warm_up, averaged, moved)
            belief = block.expect(messages[name], previous)
            held = optax.tree.where(state.updates + 1 < warm_up, previous.statistics, belief.statistics)
            beliefs[name] = dataclasses.replace(belief, statistics=held)
            cuts.append(jnp.ravel(cut & (state.updates >= warm_up)))
        shortened = jnp.concatenate(cuts)
        return messages, beliefs, shortened.sum() / max(1, shortened.size)

    def _masked(self, batch: Batch, count: Array, key: PRNGKeyArray) -> Batch:
        assert self.iterations is not None
        if not self.masking:
            return batch
        width = jnp.floor(self.masking * jnp.clip(2 - 4 * count / self.iterations, 0, 1) * batch.lengths)
        first = jnp.floor(jax.random.uniform(key, width.shape) * (batch.lengths - width + 1))
        place = jnp.arange(batch.shape[1]) - first[:, None]
        shown = (place < 0) | (place >= width[:, None])
        return dataclasses.replace(batch, observed=batch.observed & shown[..., None])

    def _optimizer(self, model: Structured, values: Values) -> optax.GradientTransformation:
        return self.transformation(model.relative_rates(values))


def stepped(block: AbstractGlobal, message: PyTree, change: PyTree) -> tuple[PyTree, Array]:
    """The message after as much of a change as is safe, and for each of the block's copies whether it was cut.

    A change goes at most halfway to the edge of the domain. So does the message as a whole, seen from the prior, or
    a state with few frames would creep up to that edge.
    """
    block = family_block(block)
    if not isinstance(block, Global):  # the others take counts
        return jax.tree.map(lambda old, way: jnp.maximum(old + way, 0), message, change), jnp.zeros(0, bool)

    def moved_by(shares: Float[Array, "*copies"]) -> PyTree:
        return jax.tree.map(
            lambda old, way: old + jnp.where(shares.T > 0, shares.T * way.T, 0).T, message, change
        )

    def safe(shares: Float[Array, "*copies"]) -> Array:
        return block.posterior(optax.tree.scale(1 if block.flat else 2, moved_by(2 * shares))).in_domain()

    # The domain is convex, so every step shorter than a valid one is valid.
    ladder = jnp.asarray(np.multiply.outer(_SHARES, np.ones(block.prior.batch_shape)))
    valid = jax.vmap(safe)(ladder)
    return moved_by(jnp.where(valid, ladder, 0).max(0)), ~valid[0]


def _times_fisher(block: AbstractGlobal, message: PyTree, direction: PyTree) -> PyTree:
    """From the natural gradient to the plain one."""
    block = family_block(block)
    if not isinstance(block, Global):
        return direction
    _, plain = jax.jvp(lambda own: block.posterior(own).expected_statistics(), (message,), (direction,))
    return plain


def _log_shares(belief: Belief) -> Array:
    return jnp.maximum(belief.statistics[0], _LEAST_LOG_SHARE)


def _weights(energy: Energy, values: Values) -> Values:
    """What the optimiser moves."""
    return {**values, "prior": {name: values["prior"].blocks[name] for name in energy.optimized}}


def _with_prior(values: Values, blocks: Values) -> Values:
    return {
        **values,
        "prior": dataclasses.replace(values["prior"], blocks={**values["prior"].blocks, **blocks}),
    }
