"""Plain stochastic gradient ascent."""

from typing import Any, final

from jaxtyping import PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.inference.gradient.stochastic import AbstractGradientAscent, Scalar, Trainable, Values
from conjugax.registry import register


@final
@register("backprop")
class Backprop(AbstractGradientAscent):
    """Follows the gradient of the model's objective, by back-propagation on minibatches.

    It suits a model whose likelihood is exact, or whose latent variables are reparameterised.
    """

    def objection(self, model: Any) -> str | None:
        return None if model.differentiable else model.obstacle

    def surrogate(
        self, model: Trainable, values: Values, helpers: None, memory: None, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Scalar, tuple[Scalar, PyTree]]:
        objective = model.objective(values, batch, key)
        return objective, (objective, None)
