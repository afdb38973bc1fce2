"""What every model is: a description, a way to start, named parameters and the meaning of the queries."""

import abc
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import ClassVar, Generic, Literal, NamedTuple, NoReturn, Self, TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.schema import Needs, Schema
from conjugax.energy.blocks.long_chains import Wanted
from conjugax.errors import ModelError
from conjugax.inference.loop import AbstractTrainer, Values
from conjugax.inference.method import Method
from conjugax.models.given import in_closest_order
from conjugax.models.parameters import Parameter, Params
from conjugax.runtime.reprs import as_call

Frames = Float[Array, "batch time features"]
Found = TypeVar("Found")
# Many passes over the data, one that sums over their frames, or one that gives an answer for each frame.
Purpose = Literal["training", "sums", "frames"]
Kind = Literal["exact", "bound", "estimate"]
Query = Callable[..., PyTree]  # of the model, what it inferred from one batch, and any further arguments
Answers = Iterator[tuple[PyTree, Array]]  # for each batch, with a bound that is finite if inference succeeded


class Request(NamedTuple):
    """A query to put to every batch. It is compiled with the inference, which then pays only for what it uses."""

    query: Query
    key: PRNGKeyArray
    samples: int | None = None  # that a model with networks averages over, if not its default
    later: Wanted | None = "moments"  # what a piece of a long sequence must know of the later pieces
    arguments: Iterable[tuple | None] = itertools.repeat(())  # the query's, for each batch; None skips it


class Streaming(NamedTuple):
    """A filter as a recursion. From its carry and a batch of one frame, `step` gives the next carry and `filter`."""

    first: PyTree
    step: Callable[[PyTree, Batch], tuple[PyTree, Mapping[str, Array]]]


class AbstractModel(eqx.Module, Generic[Found]):
    """An immutable description: structure and priors. Subclass `AbstractEnergyModel` or `AbstractNeuralModel`.

    Below `fit`, data are in standardised units, and *values* are the model's numbers in those units. *Params* are
    the same numbers under stable names, in the user's units. The query methods are pure and are compiled; each
    takes what was inferred from one batch.
    """

    warns_of_unused_states: ClassVar[bool] = True
    states_overlap: ClassVar[bool] = (
        False  # whether `posterior` can show that an unused state explains frames
    )
    paired_axes: ClassVar[tuple[str, ...]] = ()  # of params, along which a fit holds a number for every pair

    def __repr__(self) -> str:
        return as_call(self)

    @property
    def needs(self) -> Needs:
        return Needs()

    @property
    @abc.abstractmethod
    def default_method(self) -> Method:
        """What `fit` uses unless it is told otherwise."""

    @abc.abstractmethod
    def initialize(self, data: Dataset, key: PRNGKeyArray) -> Values:
        """Values to start a fit from."""

    def random_start(self, data: Dataset, key: PRNGKeyArray) -> Values:
        """Values for every second restart. A model whose `initialize` ends alike for most keys gives a wilder guess."""
        return self.initialize(data, key)

    def underuses(self, usage: np.ndarray) -> bool:
        """Whether a fit whose states have these shares of the frames should warn of the unused ones."""
        return self.warns_of_unused_states and not usage.all()

    # All that `fit` and `Fitted` need to run a model. Each of the two subclasses defines these for its kind.

    @abc.abstractmethod
    def batched(self, data: Dataset, purpose: Purpose) -> Dataset:
        """The data in batches that suit this model and their memory budget."""

    @abc.abstractmethod
    def objection(self, method: Method, schema: Schema) -> str | None:
        """Why the method cannot fit this model, if it cannot."""

    @abc.abstractmethod
    def trainer(
        self,
        method: Method,
        data: Dataset,
        held_out: Dataset | None,
        key: PRNGKeyArray,
        init: Values | None,
        fixed: Params,
    ) -> AbstractTrainer:
        """What the training loop runs, for a `planned` method. Any exact zeros of `init` stay, as does `fixed`."""

    @abc.abstractmethod
    def start_with(self, values: Values, given: Params, data: Dataset, search: bool) -> Values:
        """A start that has the `given` entries. It is near `values` or, with `search`, the best of a few tries."""

    @abc.abstractmethod
    def answers(self, request: Request, values: Values, data: Dataset) -> Answers:
        """Infers each batch, and puts a query to the result."""

    @abc.abstractmethod
    def completions(self, values: Values, data: Dataset, key: PRNGKeyArray) -> Answers:
        """`impute` for each batch, given one draw of the latent variables."""

    @abc.abstractmethod
    def score(
        self, values: Values, data: Dataset, key: PRNGKeyArray, samples: int | None, estimator: str | None
    ) -> tuple[float, Kind]:
        """The log likelihood of all the standardised data, and what kind of number that is."""

    # Parameters

    def blank(self, schema: Schema) -> Values:
        """Values of the right structure and shapes, for the default `from_params` to fill."""
        self._lacks("blank")

    def neutral(self, schema: Schema) -> Values:
        """Values that `to_params` accepts, found without data."""
        return self.blank(schema)

    def parameters(self) -> Mapping[str, Parameter] | None:
        """The names, shapes and domains of the params. Without them, `Fitted.from_params` is not offered."""
        return None

    def known_parameters(self) -> Mapping[str, Parameter]:
        """`parameters`, or as many of them as are declared."""
        return self.parameters() or {}

    def leanings(self) -> Params:
        """What the priors expect of some params, if they tell the states apart. A start is ordered to suit."""
        return {}

    def arranged(self, params: Params, given: Params, schema: Schema) -> Params:
        """Params of the same distribution that come closest to the `given` entries: by default, in another order."""
        return in_closest_order(self.known_parameters(), params, given)

    def sizes(self) -> Mapping[str, int]:
        """The sizes of the axes in `parameters` that the model itself fixes."""
        return {}

    def schema_of(self, sizes: Mapping[str, int]) -> Schema:
        """That of the data which params with axes of these sizes describe, in the user's own units."""
        return Schema.unscaled(sizes["features"], sizes.get("inputs", 0), sizes.get("categories", 0))

    def upgraded(self, params: Params) -> tuple[Self, Params]:
        """The model and the params that now mean what these meant in the release that saved them."""
        return self, params

    def to_params(self, values: Values, schema: Schema) -> Params:
        """By default a value goes by its key, and part i of a value by `key.i`."""
        return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(dict(values))}

    def from_params(self, params: Params, schema: Schema) -> Values:
        def fetch(path: tuple, like: Array) -> np.ndarray:
            if (name := _name(path)) not in params or np.shape(params[name]) != np.shape(like):
                raise ModelError(f"The model needs a parameter {name!r} of shape {np.shape(like)}.")
            return np.asarray(params[name])

        return jax.tree.map_with_path(fetch, self.blank(schema))

    def for_queries(self, params: Params, schema: Schema) -> Values:
        """The values of a finished fit, which may hold more than the fit itself needed."""
        return self.from_params(params, schema)

    # Queries

    def states(self, inferred: Found) -> Int[Array, "batch time"]:
        """One label for each frame."""
        raise ModelError(f"{type(self).__name__} has no discrete states; see `posterior` for what it has.")

    def posterior(self, inferred: Found) -> Mapping[str, Array]:
        """Any of `probabilities`, `mean` and `covariance`."""
        self._lacks("posterior")

    def filter(self, inferred: Found) -> Mapping[str, Array]:
        """Like `posterior`, given only the frames up to each."""
        return self.posterior(inferred) if self.needs.independent else self._lacks("filter")

    def streaming(self, values: Values, schema: Schema) -> Streaming:
        """`filter`, a frame at a time."""
        self._lacks("stream")

    def encode(self, inferred: Found) -> Float[Array, "batch time code"]:
        """The mean of each frame's continuous latent or, if it has none, its states' probabilities."""
        found = self.posterior(inferred)
        code = found.get("mean", found.get("probabilities"))
        return self._lacks("encode") if code is None else code.reshape(*code.shape[:2], -1)

    def reconstruct(self, inferred: Found) -> Frames:
        """Each frame's expected value given its latent variables, averaged over their posterior."""
        self._lacks("reconstruct")

    def predict(self, inferred: Found) -> Frames:
        """E[y[t] | y[:t]]."""
        self._lacks("predict")

    def impute(self, inferred: Found) -> Frames:
        """E[y[t] | every observed cell]. Only the missing cells are used."""
        self._lacks("impute")

    @property
    def takes_totals(self) -> bool:
        """Whether `step` takes the sum of the frame that it is to draw, as its one input."""
        return False

    def begin(self, values: Values, key: PRNGKeyArray) -> PyTree:
        """What `step` carries, before the first frame of a new sequence."""
        self._lacks("sample")

    def resume(self, inferred: Found, key: PRNGKeyArray) -> PyTree:
        """A draw of what `step` carries after the last frame of each sequence, with a leading batch axis."""
        self._lacks("forecast")

    def step(
        self,
        values: Values,
        carry: PyTree,
        inputs: Float[Array, " inputs"],
        state: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[PyTree, Float[Array, " features"], Int[Array, "..."] | None]:
        """Draws one frame, in `state` unless that is −1. Returns the new carry, the frame and its state."""
        self._lacks("sample")

    def forecast_moments(
        self, inferred: Found, inputs: Float[Array, "batch steps inputs"]
    ) -> tuple[Frames, Frames] | None:
        """The mean and variance of the coming frames in closed form, or None to have them taken from draws."""
        return None

    def _lacks(self, query: str) -> NoReturn:
        raise ModelError(f"{type(self).__name__} does not define `{query}`.")


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
