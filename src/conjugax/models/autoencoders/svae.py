"""The structured variational autoencoder."""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar, final, get_args

import equinox as eqx
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from conjugax.data.dataset import Dataset
from conjugax.data.schema import Needs, Schema
from conjugax.energy.constraints.restrict import with_blocks
from conjugax.energy.energy import Energy
from conjugax.errors import ModelError
from conjugax.inference.gradient.stochastic import Recipe
from conjugax.inference.gradient.training import HeldWeights
from conjugax.inference.svae.natural_gradient import NaturalGradient
from conjugax.models.autoencoders.base import DEFAULT_NETWORK, Observations
from conjugax.models.autoencoders.encoder import Inference
from conjugax.models.autoencoders.lifted import guess_from_potentials
from conjugax.models.autoencoders.priors import AbstractPrior, as_prior
from conjugax.models.autoencoders.structured import PRETRAINING, REFINEMENTS, AbstractStructured
from conjugax.models.base import Values
from conjugax.models.energy_model import AbstractEnergyModel
from conjugax.models.holding import Holding, nearest_values
from conjugax.models.init.guesses import default_values
from conjugax.models.parameters import Parameter, Params
from conjugax.models.priors import Blocks
from conjugax.models.state_space.base import AbstractStateSpace
from conjugax.nets.network import AbstractNetwork, as_network
from conjugax.registry import register
from conjugax.runtime.settings import check_choice

_SETTLED_PACE = 0.01


@final
class PriorValues(eqx.Module):
    """The prior's global blocks, and the number of inputs that they are laid out for."""

    blocks: Values
    inputs: int = eqx.field(static=True)


@final
@register("svae")
class SVAE(AbstractStructured):
    """A graphical model over a latent x, and a network from each x[t] to its frame (Johnson et al. 2016).

    The encoder turns each frame into a Gaussian potential on its latent, and the prior's own inference does the
    rest. `states` gives the jointly most probable states under that posterior.

    Args:
        prior: a `GMM`, `HMM`, `HSMM`, `LDS` or `SLDS`, or an energy model of your own.
        latent_dim: the size of x. An LDS or SLDS has its own.
        encoder: one of `conjugax.nets`, or an Equinox module from a frame to 2 × `latent_dim` numbers.
        decoder: the same, from `latent_dim` numbers to a frame.
        observations: "real" for a Gaussian likelihood, "binary" for Bernoulli or "count" for Poisson.
        inference: what a potential depends on. "frames" is its own frame; "pairs" adds a potential on each two
            neighbours; "recurrent" reads the whole sequence. Only "frames" can `filter` and `predict`.
        pretraining: if the frames lie on a curved surface or in curved clusters, the updates in which the networks
            are first fitted to that shape. With 0, the fit always starts as the linear model.
        refinements: the most steps in which the decoder corrects the encoder's potentials. Pictures get none.
        quick: take the states from the encoder's latents, and then make one sweep of mean field. It is several
            times faster, and is right where each frame shows its latent with little noise.
    """

    prior: AbstractEnergyModel
    latent_dim: int
    encoder: AbstractNetwork
    decoder: AbstractNetwork
    observations: Observations
    inference: Inference
    pretraining: int
    refinements: int
    quick: bool
    obstacle: ClassVar[str] = "its prior's parameters are constrained, and take natural gradients"

    def __init__(
        self,
        prior: AbstractEnergyModel,
        latent_dim: int | None = None,
        *,
        encoder: Any = DEFAULT_NETWORK,
        decoder: Any = DEFAULT_NETWORK,
        observations: Observations = "real",
        inference: Inference = "frames",
        pretraining: int = PRETRAINING,
        refinements: int = REFINEMENTS,
        quick: bool = False,
    ) -> None:
        if not isinstance(prior, AbstractEnergyModel) or prior.needs.support != "real":
            raise ModelError(
                f"The prior must be a model of real values, such as GMM(5) or SLDS(5, 4), not {type(prior).__name__} "
                "as it was given. The frames' own kind goes in `observations`."
            )
        own = prior.latent_dim if isinstance(prior, AbstractStateSpace) else latent_dim
        if own is None or latent_dim not in (None, own):
            raise ModelError(
                f"latent_dim is {latent_dim}, but the prior's is {own}; give it once, or the same."
                if own
                else f"An SVAE with a {type(prior).__name__} as its prior needs a latent_dim."
            )
        check_choice("inference", inference, get_args(Inference))
        if inference != "frames" and prior.needs.independent:
            raise ModelError(
                f'The rows of a {type(prior).__name__} have no order, so inference must be "frames".'
            )
        self.prior = prior
        self.latent_dim = own
        self.observations = observations
        self.encoder = as_network("encoder", encoder)
        self.decoder = as_network("decoder", decoder)
        self.inference = inference
        self.pretraining = pretraining
        self.refinements = refinements
        self.quick = bool(quick)

    @property
    def needs(self) -> Needs:
        own = self.prior.needs
        accepts, requires = (tuple(set(names) & {"inputs"}) for names in (own.accepts, own.requires))
        return super().needs._replace(
            independent=own.independent, accepts=accepts, requires=requires, num_labels=own.num_labels
        )

    @property
    def default_method(self) -> NaturalGradient:
        return NaturalGradient()

    @property
    def differentiable(self) -> bool:
        return False

    def underuses(self, usage: np.ndarray) -> bool:
        return self.prior.underuses(usage) or np.count_nonzero(usage) == 1 < len(usage)

    @property
    def _prior(self) -> AbstractPrior:
        return as_prior(self.prior, self.latent_dim)

    @property
    def _potentials(self) -> Inference:
        return self.inference

    def prior_values(self, blocks: Values, schema: Schema) -> Values:
        return {"prior": PriorValues(blocks, schema.inputs)}

    def blocks(self, values: Values) -> Values:
        return values["prior"].blocks

    def prior_energy(self, values: Values) -> Energy:
        energy = self._prior.energy(values["prior"].inputs, self.inference == "pairs")
        if not self.quick:
            return energy
        blocks: Blocks = {**energy.globals, **energy.locals}
        ordered = {name: blocks[name] for name in energy.order}
        return Energy(ordered, [*energy.factors, *energy.priors], guess_from_potentials, most_sweeps=1)

    # Training

    def initialize(self, data: Dataset, key: PRNGKeyArray) -> Values:
        self._prior.energy(data.schema.inputs, self.inference == "pairs")  # a mistake in it should not wait
        return super().initialize(data, key)

    def recipe(self, data: Dataset) -> Recipe:
        recipe = super().recipe(data)
        if data.independent:
            return recipe._replace(iterations=1500)
        # With states, an update runs mean field over two chains, and is slow.
        most = 2000 if self._prior.energy(data.schema.inputs).exact else 600
        return recipe._replace(iterations=min(recipe.iterations, most))

    def relative_rates(self, values: Values) -> PyTree:
        rates = super().relative_rates({name: values[name] for name in ("encoder", "decoder")})
        return {**rates, "prior": 1.0}

    def encoder_pace(self, start: Values) -> float:
        """The share of its steps that the frames' encoder takes. One that has already laid clusters out keeps them.

        The bound hardly cares which cluster has a sparse point, so at full pace many drift into the wrong one.
        """
        return _SETTLED_PACE if self.needs.independent and not start["decoder"].is_linear() else 1.0

    def neutral(self, schema: Schema) -> Values:
        blocks = default_values(self._prior.energy(schema.inputs))
        return {**super().neutral(schema), "prior": PriorValues(blocks, schema.inputs)}

    def known_parameters(self) -> Mapping[str, Parameter]:
        return self.prior.known_parameters()

    def held_weights(self, schema: Schema, fixed: Params) -> HeldWeights:
        holding = Holding(self, schema, fixed)
        energy = self.prior_energy(holding.neutral)
        held = holding.weights()._replace(blocks=holding.blocks(energy, self.blocks))
        holding.check(functools.partial(self._nearest, held))
        return held

    def start_with(self, values: Values, given: Params, data: Dataset, search: bool) -> Values:
        return self._nearest(self.held_weights(data.schema, given), values)

    def _nearest(self, held: HeldWeights, values: Values) -> Values:
        blocks = nearest_values(with_blocks(self.prior_energy(values), held.blocks), self.blocks(values))
        return {**held.restore(values), "prior": PriorValues(blocks, values["prior"].inputs)}

    def to_params(self, values: Values, schema: Schema) -> Params:
        networks = super().to_params({name: values[name] for name in ("encoder", "decoder")}, schema)
        return {**self._prior.to_params(values["prior"].blocks, schema.input_scaling), **networks}

    def from_params(self, params: Params, schema: Schema) -> Values:
        blocks = self._prior.from_params(params, schema.input_scaling)
        return {**super().from_params(params, schema), "prior": PriorValues(blocks, schema.inputs)}
