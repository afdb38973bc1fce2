"""A model that holds networks, and so learns from minibatches."""

import abc
from typing import ClassVar, Literal, Protocol, TypeVar

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.schema import Schema
from conjugax.inference.gradient.backprop import Backprop
from conjugax.inference.gradient.stochastic import AbstractStochastic, Recipe, Scalar
from conjugax.models.base import AbstractModel, Values
from conjugax.models.parameters import Params

Kind = Literal["exact", "bound", "estimate"]


class Encoded(Protocol):
    """The least that a model's `infer` returns."""

    @property
    def values(self) -> Values: ...

    @property
    def bound(self) -> Scalar:
        """Any sum over the batch that is finite if, and only if, inference succeeded."""


Found = TypeVar("Found", bound=Encoded)


class AbstractNeuralModel(AbstractModel[Found]):
    """Its values are a dict of pytrees that hold arrays alone. Its `needs` should be `compact`.

    Every sum over a batch is weighted by `Batch.weights`, which is zero in the padding and in a window's context.
    """

    default_samples: ClassVar[int] = 1  # the draws that a query averages over
    obstacle: ClassVar[str] = "no gradient passes through its discrete draws"  # if it is not `differentiable`

    @property
    def default_method(self) -> AbstractStochastic:
        return Backprop()

    @property
    def differentiable(self) -> bool:
        """Whether the gradient of `objective` is the one to follow."""
        return True

    @property
    def context(self) -> tuple[int, int]:
        """The frames before and after a training window that are read with it, but not scored."""
        return 0, 0

    @abc.abstractmethod
    def recipe(self, data: Dataset) -> Recipe:
        """How to train on these data."""

    def relative_rates(self, values: Values) -> PyTree:
        """Each weight's learning rate as a multiple of the method's: floats, in a tree prefix of `values`."""
        return 1.0

    @abc.abstractmethod
    def objective(self, values: Values, batch: Batch, key: PRNGKeyArray) -> Scalar:
        """The batch's log likelihood, or an unbiased estimate of a bound on it."""

    def validation_score(self, values: Values, batch: Batch, key: PRNGKeyArray) -> Scalar:
        """The objective, without anything that only serves training, such as dropout."""
        return self.objective(values, batch, key)

    @property
    def estimators(self) -> dict[str, Kind]:
        """The names that `log_likelihood` takes, the default first, each with what its result is."""
        return {"bound": "bound"}

    def kind(self, estimator: str, schema: Schema) -> Kind:
        """What an estimator's result is, on the data at hand."""
        return self.estimators[estimator]

    def log_likelihood(
        self, values: Values, batch: Batch, key: PRNGKeyArray, estimator: str, samples: int | None
    ) -> Scalar:
        """By default the mean of `samples` draws of the objective."""
        keys = jax.random.split(key, samples or self.default_samples)
        return jax.lax.map(lambda key: self.objective(values, batch, key), keys).mean()

    @abc.abstractmethod
    def infer(self, values: Values, batch: Batch, key: PRNGKeyArray, samples: int) -> Found:
        """What the queries are answered from. It is compiled with each, which pays only for what it uses."""

    def from_params(self, params: Params, schema: Schema) -> Values:
        values, like = super().from_params(params, schema), self.blank(schema)
        return jax.tree.map(lambda value, like: np.asarray(value, like.dtype), values, like)
