"""A model that holds networks, and so learns from minibatches."""

import abc
import functools
from typing import ClassVar, Protocol, TypeVar

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.batching import Cut
from conjugax.data.dataset import Dataset
from conjugax.data.schema import Schema
from conjugax.inference.conjugate.batching import overlapping
from conjugax.inference.gradient.stochastic import AbstractStochastic, Backprop, Recipe, Scalar
from conjugax.inference.gradient.training import HeldWeights, MinibatchTrainer
from conjugax.inference.method import Method
from conjugax.models.base import AbstractModel, Answers, Kind, Purpose, Query, Request, Values
from conjugax.models.holding import Holding
from conjugax.models.parameters import Params
from conjugax.runtime.compiling import jit
from conjugax.runtime.settings import check_choice

_BYTES = 128  # that a query's work takes for each cell of a frame, or each unit of a layer
_UNITS = 128  # in a typical layer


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

    def neutral(self, schema: Schema) -> Values:
        return jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), self.blank(schema))

    def from_params(self, params: Params, schema: Schema) -> Values:
        values = super().from_params(params, schema)
        return jax.tree.map(lambda value, like: np.asarray(value, like.dtype), values, self.blank(schema))

    def batched(self, data: Dataset, purpose: Purpose) -> Dataset:
        if purpose == "training":  # the method cuts its own windows
            return data
        data = data.planned(frame_bytes=_BYTES * max(data.schema.features, _UNITS))
        return data.planned(cut=Cut(self.context, windowed=True) if purpose == "sums" else overlapping(data))

    def objection(self, method: Method, schema: Schema) -> str | None:
        return method.objection(self) if isinstance(method, AbstractStochastic) else "it needs an energy"

    def trainer(
        self,
        method: Method,
        data: Dataset,
        held_out: Dataset | None,
        key: PRNGKeyArray,
        init: Values | None,
        fixed: Params,
    ) -> MinibatchTrainer:
        assert isinstance(method, AbstractStochastic)
        held = self.held_weights(data.schema, fixed) if fixed else None
        return MinibatchTrainer(method, self, data, held_out, key, held)

    def held_weights(self, schema: Schema, fixed: Params) -> HeldWeights:
        """What training must leave alone, so that the params keep the `fixed` entries."""
        holding = Holding(self, schema, fixed)
        held = holding.weights()
        holding.check(held.restore)
        return held

    def start_with(self, values: Values, given: Params, data: Dataset, search: bool) -> Values:
        return self.held_weights(data.schema, given).restore(values)

    def answers(self, request: Request, values: Values, data: Dataset) -> Answers:
        query, key, samples, _, arguments = request
        samples = samples or self.default_samples
        for index, (batch, own) in enumerate(zip(data, arguments, strict=False)):
            if own is not None:
                yield self._answer(query, values, batch, jax.random.fold_in(key, index), samples, own)

    def completions(self, values: Values, data: Dataset, key: PRNGKeyArray) -> Answers:
        key = jax.random.key(int(jax.random.bits(key, dtype=np.uint32)))
        return self.answers(Request(type(self).impute, key, samples=1), values, data)

    def score(
        self, values: Values, data: Dataset, key: PRNGKeyArray, samples: int | None, estimator: str | None
    ) -> tuple[float, Kind]:
        estimator = next(iter(self.estimators)) if estimator is None else estimator
        check_choice("estimator", estimator, self.estimators)
        kind = self.kind(estimator, data.schema)
        log_likelihood = functools.partial(jit(type(self).log_likelihood), self)
        total = 0.0
        for index, batch in enumerate(data):
            total += float(log_likelihood(values, batch, jax.random.fold_in(key, index), estimator, samples))
        return total, kind

    @jit
    def _answer(
        self, query: Query, values: Values, batch: Batch, key: PRNGKeyArray, samples: int, arguments: tuple
    ) -> tuple[PyTree, Scalar]:
        inferred = self.infer(values, batch, key, samples)
        return query(self, inferred, *arguments), inferred.bound
