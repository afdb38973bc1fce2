"""What a method is that learns from minibatches, and what it asks of a model."""

import abc
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.energy.blocks.parameters import AbstractGlobal
from conjugax.errors import ModelError
from conjugax.inference.gradient import optimizers
from conjugax.inference.loop import Values
from conjugax.inference.method import Method
from conjugax.registry import register
from conjugax.runtime.compiling import jit
from conjugax.runtime.settings import check_choice, check_count, check_positive

Scalar = Float[Array, ""]


class Recipe(NamedTuple):
    """What suits a model on some data. Each stands in for the method's setting of that name, where that is None."""

    iterations: int
    batch_size: int
    window: int
    learning_rate: float
    weight_decay: float = 0.0


class Trainable(Protocol):
    """The part of `AbstractNeuralModel` that training uses."""

    @property
    def context(self) -> tuple[int, int]: ...

    def recipe(self, data: Dataset) -> Recipe: ...

    def relative_rates(self, values: Values) -> PyTree: ...

    def objective(self, values: Values, batch: Batch, key: PRNGKeyArray) -> Scalar: ...

    def validation_score(self, values: Values, batch: Batch, key: PRNGKeyArray) -> Scalar: ...


class AbstractStochastic(Method):
    """An `init` and a `step` over any pytree of arrays. A setting left as None is chosen by the model for the data.

    Args:
        iterations: the most updates.
        batch_size: the windows in one update or, for a model of independent rows, the rows.
        window: longer sequences are cut into windows of at most this many frames.
        learning_rate: the optimiser's largest.
        weight_decay: how much of each weight matrix is lost in an update, for each unit of the learning rate.
        optimizer: "adam", with a warm-up and cosine decay; "rmsprop", centred and with momentum at a constant rate;
            or any Optax optimiser, which then sets its own rate and decay.
        holdout: the share of the data that is set aside to validate on, if `fit` is given no `validation`.
        patience: stop once this share of the iterations has passed without a better validation score.
    """

    iterations: int | None = eqx.field(default=None, kw_only=True)
    batch_size: int | None = eqx.field(default=None, kw_only=True)
    window: int | None = eqx.field(default=None, kw_only=True)
    learning_rate: float | None = eqx.field(default=None, kw_only=True)
    weight_decay: float | None = eqx.field(default=None, kw_only=True)
    optimizer: str | optax.GradientTransformation = eqx.field(default="adam", kw_only=True)
    holdout: float = eqx.field(default=0.05, kw_only=True)
    patience: float = eqx.field(default=0.4, kw_only=True)

    def __check_init__(self) -> None:
        for name in ("iterations", "batch_size", "window"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        for name in ("learning_rate", "weight_decay", "holdout", "patience"):
            if getattr(self, name) is not None:
                check_positive(name, getattr(self, name), or_zero=name in ("weight_decay", "holdout"))
        if self.holdout > 0.5:
            raise ModelError(f"holdout is a share of the data from 0 to 0.5, not {self.holdout}.")
        if isinstance(self.optimizer, optax.GradientTransformation):
            if (self.learning_rate, self.weight_decay) != (None, None):
                raise ModelError(
                    "An Optax optimiser has its own learning_rate and weight_decay; set them there."
                )
        elif self.optimizer != optimizers.UNSAVED:
            check_choice("optimizer, unless it is from Optax,", self.optimizer, optimizers.NAMED)

    def planned(self, model: Trainable, data: Dataset) -> Self:
        own = () if isinstance(self.optimizer, str) else ("learning_rate", "weight_decay")
        recipe = model.recipe(data)._asdict()
        unset = {name: recipe[name] for name in recipe if getattr(self, name) is None and name not in own}
        return dataclasses.replace(self, **unset)

    def recorded(self) -> Self:
        """Without the user's own optimiser."""
        named = isinstance(self.optimizer, str)
        return self if named else dataclasses.replace(self, optimizer=optimizers.UNSAVED)

    def transformation(self, rates: PyTree = 1.0) -> optax.GradientTransformation:
        """The optimiser of a `planned` method, given each weight's rate relative to `learning_rate`."""
        if not isinstance(self.optimizer, str):
            return self.optimizer
        if self.optimizer == optimizers.UNSAVED:
            raise ModelError("This method's Optax optimiser was not kept; give it again as `optimizer`.")
        return optimizers.NAMED[self.optimizer](self.learning_rate, self.weight_decay, self.iterations, rates)

    @abc.abstractmethod
    def init(self, model: Any, values: Values, key: PRNGKeyArray, features: int) -> PyTree:
        """The state before the first update, for data with this many columns."""

    def init_with(
        self,
        model: Any,
        values: Values,
        key: PRNGKeyArray,
        features: int,
        blocks: Mapping[str, AbstractGlobal],
    ) -> PyTree:
        """`init`, with these `blocks` in place of those of the model's conjugate prior, if the method fits one."""
        return self.init(model, values, key, features)

    @abc.abstractmethod
    def step(
        self, model: Any, state: PyTree, batch: Batch, scale: Scalar, key: PRNGKeyArray
    ) -> tuple[PyTree, Scalar]:
        """One update, and the batch's objective before it. `scale` times the batch stands for all the data."""

    @abc.abstractmethod
    def estimate(self, model: Any, state: PyTree) -> Values:
        """The model's values."""

    def collapsed(self, state: PyTree) -> bool:
        """Whether one of the model's states has taken over from all the others."""
        return False

    def diagnostics(self, state: PyTree) -> dict[str, float]:
        """What the method has counted by the end of a run, for `Fitted.diagnostics`."""
        return {}


class AscentState(NamedTuple):
    values: Values
    helpers: PyTree  # weights of the method's own, such as a baseline's
    memory: PyTree  # what else the method carries between updates
    optimizer: optax.OptState


class AbstractGradientAscent(AbstractStochastic):
    """A method that hands the optimiser the gradient of a surrogate, averaged over frames."""

    def start(self, key: PRNGKeyArray, features: int) -> tuple[PyTree, PyTree]:
        """The first `helpers` and `memory`."""
        return None, None

    @abc.abstractmethod
    def surrogate(
        self, model: Any, values: Values, helpers: PyTree, memory: PyTree, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Scalar, tuple[Scalar, PyTree]]:
        """A sum over the batch whose gradient is the update's direction; then the objective and the new memory."""

    @jit
    def init(self, model: Trainable, values: Values, key: PRNGKeyArray, features: int) -> AscentState:
        helpers, memory = self.start(key, features)
        return AscentState(values, helpers, memory, self._optimizer(model, values).init((values, helpers)))

    def step(
        self, model: Trainable, state: AscentState, batch: Batch, scale: Scalar, key: PRNGKeyArray
    ) -> tuple[AscentState, Scalar]:
        @functools.partial(jax.grad, has_aux=True)
        def gradient_of_surrogate(weights: tuple[Values, PyTree]) -> tuple[Scalar, tuple[Scalar, PyTree]]:
            values, helpers = weights
            return self.surrogate(model, values, helpers, state.memory, batch, key)

        weights = state.values, state.helpers
        ascent, (objective, memory) = gradient_of_surrogate(weights)
        frames = jnp.maximum(batch.weights.sum(), 1)
        gradient = jax.tree.map(lambda part: -part / frames.astype(part.dtype), ascent)
        change, optimizer = self._optimizer(model, state.values).update(gradient, state.optimizer, weights)
        values, helpers = optax.apply_updates(weights, change)
        return AscentState(values, helpers, memory, optimizer), objective

    def estimate(self, model: Trainable, state: AscentState) -> Values:
        return state.values

    def _optimizer(self, model: Trainable, values: Values) -> optax.GradientTransformation:
        return self.transformation((model.relative_rates(values), 1.0))


@final
@register("backprop")
class Backprop(AbstractGradientAscent):
    """Follows the gradient of the model's objective, by back-propagation on minibatches.

    It suits a model whose likelihood is exact, or whose latent variables are reparameterised.
    It takes the settings of minibatch training. See docs/reference/fitting.md.
    """

    def objection(self, model: Any) -> str | None:
        return None if model.differentiable else model.obstacle

    def surrogate(
        self, model: Trainable, values: Values, helpers: None, memory: None, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Scalar, tuple[Scalar, PyTree]]:
        objective = model.objective(values, batch, key)
        return objective, (objective, None)
