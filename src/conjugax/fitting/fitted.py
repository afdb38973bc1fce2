"""A model with its parameters, and the questions that it answers."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

import jax
import numpy as np

from conjugax.data.dataset import Dataset
from conjugax.data.prepare import for_query
from conjugax.data.subjects import BySubject, in_order, with_subjects
from conjugax.data.validate import future_inputs_of
from conjugax.errors import ModelError
from conjugax.fitting import export, model_file, queries, sampling, subjects
from conjugax.fitting.answers import as_given, filled, frames_as_given, in_users_units
from conjugax.fitting.export import Names
from conjugax.fitting.plan import double_precision
from conjugax.fitting.queries import finite, key_of
from conjugax.fitting.results import Forecast, LogLikelihood, Posterior, Section, StandardErrors
from conjugax.fitting.standard_errors import standard_errors
from conjugax.fitting.stream import Stream
from conjugax.inference.conjugate.gibbs import split_r_hat
from conjugax.models.base import AbstractModel, Purpose, Values
from conjugax.models.derived.derivation import Derivation, undeclared_params
from conjugax.models.parameters import checked
from conjugax.runtime.settings import check_count, check_output

if TYPE_CHECKING:
    import pandas as pd

_Method = TypeVar("_Method", bound=Callable[..., Any])
_SHARED_ARGUMENTS = {
    "data": "one sequence or a list of them, as `fit` takes. A list gives a list. NaN is a missing cell.",
    "block": "the name of the local block to report on, for a model that has several.",
    "seed": "of whatever is random.",
    "samples": "for a model with networks, how many draws to average over.",
    "keep_names": "give pandas objects or, for xarray data, xarray objects, with the data's index and columns.",
    "known": "whichever of `inputs`, `labels`, `noise`, `confidence` and `subjects` the model takes, and `memory`, as "
    "in `fit`.",
}
_CAUSAL = "filter", "predict"


def _query(method: _Method) -> _Method:
    """Runs a method in double precision, and adds the arguments that queries share to its docstring."""
    text = inspect.getdoc(method) or ""
    lines = [text] if "Args:" in text else [text, "", "Args:"]
    for name in inspect.signature(method).parameters:
        if name in _SHARED_ARGUMENTS:
            lines.append(f"    {name}: {_SHARED_ARGUMENTS[name]}")
    method.__doc__ = "\n".join(lines)
    return double_precision()(method)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fitted(model_file.Contents):
    """A model with its parameters, as `fit` and `load` return it. Results are NumPy arrays in the user's units.

    Attributes:
        model: what was fitted.
        schema: the shape, names and scaling of the data that it was fitted to.
        params: named arrays in the user's units; each model lists its own.
        method: what fitted them, if anything did.
        history: the method's objective in each iteration, in nats, for all the training data.
        validation_history: the log likelihood a frame of the validation data, after each iteration or, for
            a method that takes minibatches, after each of about 25 rounds.
        converged: whether the method stopped before its limit; for Gibbs, whether the log likelihood's split
            R-hat is below 1.1.
        usage: each state's share of the training frames, if the model has states.
        draws: from Gibbs, each param and `log_likelihood` with the leading axes (chain, draw).
        diagnostics: what the method counted, by name; each method documents its own.
        sections: what else its file holds, by name, such as a `Segmenter`.
        population: what a fit with subjects keeps of them. Read it through `subjects` and `spread`.
        fixed: the params that the fit held, with NaN for an entry that was free.
    """

    @classmethod
    @double_precision()
    def from_params(
        cls,
        model: AbstractModel,
        params: Mapping[str, Any],
        *,
        features: int | None = None,
        inputs: int | None = None,
    ) -> Self:
        """A model with known parameters.

        Args:
            model: such as `HMM(num_states=2)`.
            params: arrays in the user's units, named and shaped as the model documents them. Those of a model of
                your own are the values of its global blocks.
            features: the number of columns of the data, if the params do not tell it.
            inputs: that of the inputs, likewise.
        """
        stated = {
            axis: size for axis, size in (("features", features), ("inputs", inputs)) if size is not None
        }
        for axis, size in stated.items():
            check_count(axis, size)
        if (declared := model.parameters()) is None:
            return cls(model, *undeclared_params(model, params, features, inputs))
        arrays, sizes = checked(declared, params, {**stated, **model.sizes()})
        for axis, size in stated.items():
            if sizes[axis] != size:
                raise ModelError(f"{axis} is {size}, but this {type(model).__name__} has {sizes[axis]}.")
        return cls(model, arrays, model.schema_of(sizes))

    def __repr__(self) -> str:
        columns = "1 column" if self.schema.features == 1 else f"{self.schema.features} columns"
        text = f"Fitted {self.model!r} of {columns}"
        if self.subjects:
            text += f" and {len(self.subjects)} subjects"
        if self.method is not None:
            outcome = "converged" if self.converged else "did not converge"
            text += f": {type(self.method).__name__} {outcome} in {len(self.history)} iterations"
        return f"<{text}>"

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The names of the columns that it was fitted on, if they had any."""
        return self.schema.columns

    @property
    def unused_states(self) -> list[int]:
        """The states that no training frame was given."""
        return [] if self.usage is None else np.flatnonzero(self.usage == 0).tolist()

    @functools.cached_property
    def subjects(self) -> BySubject[Self]:
        """For a fit with subjects, the model of each one alone, by its name. `params` are then the shared ones."""
        own = {} if self.population is None else self.population.subjects
        alone = dataclasses.replace(self, usage=None, population=None)
        return BySubject({name: dataclasses.replace(alone, params=params) for name, params in own.items()})

    @double_precision()
    def spread(self) -> dict[str, np.ndarray]:
        """How far a new subject's params typically lie from the shared ones, entry by entry, in the user's units.

        It is half the width of the interval that holds the middle 68% of subjects, so a Gaussian's standard deviation.
        """
        return subjects.spread_of_params(self, self.values)

    @_query
    def adapted(self, data: Any, **known: Any) -> Self:
        """A copy that also knows the new `subjects` of these data. The shared params and the spread are kept."""
        dataset = self.prepare(data, "sums", **known)
        population = subjects.population_in(self)
        if dataset.subjects is None:
            raise ModelError("Name the new subjects, with `subjects`.")
        old, new = subjects.divided(self, dataset)
        if old:
            raise ModelError(
                f"The fit already has the subject {min(old)!r}. Give the data of new subjects alone."
            )
        found = subjects.newcomers(self, self.values, dataset, list(new.values()))
        added = subjects.params_by_name(self.model, new, found.values, self.schema, self.fixed)
        return dataclasses.replace(
            self, population=population._replace(subjects={**population.subjects, **added})
        )

    @_query
    def standard_errors(self, data: Any, **known: Any) -> StandardErrors:
        """The uncertainty of the params, given the data that they were fitted to, for a model with an exact likelihood.

        It comes from the curvature of the log likelihood and the log prior, so it allows for the unknown states. The
        result has `params` and, for a fit with subjects, `subjects`.
        """
        own = {name: each.values for name, each in self.subjects.items()}
        return standard_errors(self, self.values, own, self.prepare(data, "training", **known))

    @_query
    def states(
        self,
        data: Any,
        *,
        block: str | None = None,
        seed: int = 0,
        samples: int | None = None,
        keep_names: bool = False,
        **known: Any,
    ) -> Any:
        """One label for each frame, (T,). Each model says how it is chosen."""
        dataset, paths = self._ask("states", data, seed, samples, known, block)
        return as_given(data, dataset, [path.astype(np.int64) for path in paths], Names.states, keep_names)

    @_query
    def posterior(
        self,
        data: Any,
        *,
        block: str | None = None,
        seed: int = 0,
        samples: int | None = None,
        keep_names: bool = False,
        **known: Any,
    ) -> Any:
        """The states' `probabilities`, and the latent's `mean` and `covariance`, given the whole sequence."""
        dataset, found = self._ask("posterior", data, seed, samples, known, block)
        return as_given(data, dataset, [Posterior(**each) for each in found], Names.posterior, keep_names)

    @_query
    def filter(
        self,
        data: Any,
        *,
        block: str | None = None,
        seed: int = 0,
        samples: int | None = None,
        keep_names: bool = False,
        **known: Any,
    ) -> Any:
        """As `posterior`, for each frame given only the frames up to it."""
        dataset, found = self._ask("filter", data, seed, samples, known, block)
        return as_given(data, dataset, [Posterior(**each) for each in found], Names.posterior, keep_names)

    def stream(self) -> Stream:
        """A filter for frames that are still arriving, of an HMM, AR-HMM, LDS or SLDS. Give each to its `update`."""
        return Stream(self.model, self.values, self.schema)

    @_query
    def encode(
        self, data: Any, *, seed: int = 0, samples: int | None = None, keep_names: bool = False, **known: Any
    ) -> Any:
        """A code for each frame, (T, code): the mean of its continuous latent, or else its states' probabilities."""
        dataset, codes = self._ask("encode", data, seed, samples, known)
        return as_given(data, dataset, list(map(finite, codes)), Names.codes, keep_names)

    @_query
    def reconstruct(
        self, data: Any, *, seed: int = 0, samples: int | None = None, keep_names: bool = False, **known: Any
    ) -> Any:
        """The data, denoised: each frame's expected value given its latent variables, which have seen it."""
        dataset, found = self._ask("reconstruct", data, seed, samples, known)
        return frames_as_given(data, dataset, found, keep_names)

    @_query
    def predict(
        self, data: Any, *, seed: int = 0, samples: int | None = None, keep_names: bool = False, **known: Any
    ) -> Any:
        """Each frame's expected value given only the frames before it, shaped like the data."""
        dataset, found = self._ask("predict", data, seed, samples, known)
        return frames_as_given(data, dataset, found, keep_names)

    @_query
    def impute(
        self, data: Any, *, seed: int = 0, samples: int | None = None, keep_names: bool = False, **known: Any
    ) -> Any:
        """The data, with each missing cell replaced by its expected value given all the observed ones."""
        dataset, found = self._ask("impute", data, seed, samples, known)
        return as_given(data, dataset, filled(dataset, found), Names.frames, keep_names)

    @_query
    def completions(
        self, data: Any, draws: int = 10, *, seed: int = 0, keep_names: bool = False, **known: Any
    ) -> Any:
        """Several ways to fill the gaps, (draws, T, D). Each is `impute` given one draw of the latent variables.

        Args:
            draws: how many ways.
        """
        check_count("draws", draws)
        dataset = self.prepare(data, "frames", **known)
        check_output(draws * sum(dataset.sequences.lengths) * self.schema.features, "draws")
        model = self._derivation.answering("impute")

        def complete(values: Values, part: Dataset) -> list[np.ndarray]:
            keys = jax.random.split(key_of(seed), draws)
            ways = (part.join(queries.succeeded(model.completions(values, part, key))) for key in keys)
            return list(map(np.stack, zip(*ways, strict=True)))

        frames = filled(dataset, in_order(complete, self.parts(dataset)))
        return as_given(data, dataset, frames, Names.completions, keep_names)

    @_query
    def log_likelihood(
        self,
        data: Any,
        *,
        estimator: str | None = None,
        seed: int = 0,
        samples: int | None = None,
        **known: Any,
    ) -> LogLikelihood:
        """log p(data | params), pooled over a list. It is −inf for data that the model rules out.

        The result has `total` and `per_frame` in nats, `frames`, and `kind`: "exact", "bound" or "estimate". For a
        subject that is new to the fit, it is log p(data | shared params, spread), with its own params integrated out.

        Args:
            estimator: for a model with networks, "bound" or one of the tighter estimates that it documents.
        """
        dataset = self.prepare(data, "sums", **known)
        if dataset.subjects is None:
            return queries.log_likelihood(self.model, self.values, dataset, estimator, seed, samples)
        if estimator is not None or samples is not None:
            raise ModelError("Subjects are scored without sampling. Leave out `estimator` and `samples`.")
        own = {name: each.values for name, each in self.subjects.items()}
        return subjects.log_likelihood(self, self.values, own, dataset)

    @_query
    def forecast(
        self,
        data: Any,
        steps: int,
        *,
        draws: int = 1000,
        seed: int = 0,
        samples: int | None = None,
        future_inputs: Any = None,
        keep_names: bool = False,
        **known: Any,
    ) -> Any:
        """The `mean`, `variance` and `draws` of the frames after the data.

        The mean and variance are exact where the model has a closed form, and otherwise those of the draws.

        Args:
            steps: how many frames.
            draws: how many futures to simulate.
            future_inputs: the inputs of the coming frames, (steps, U), for a model that has inputs.
        """
        check_count("steps", steps)
        check_count("draws", draws)
        if self.model.needs.independent:
            raise ModelError(
                f"{type(self.model).__name__} has independent rows, so nothing comes next; use `sample`."
            )
        dataset = self.prepare(data, "frames", **known)
        lengths = [steps] * len(dataset.sequences.sources)
        check_output(len(lengths) * steps * draws * self.schema.features, "steps", "draws")
        inputs = future_inputs_of(self.schema, future_inputs, lengths, "future_inputs")
        forecasts = []
        model = self._derivation.answering("forecast")
        ask = functools.partial(
            queries.forecasts, model, inputs=inputs, draws=draws, seed=seed, samples=samples
        )
        for found in in_order(ask, self.parts(dataset)):
            mean = in_users_units(found.mean, dataset)
            variance = (found.variance * self.schema.scaling.scale**2).reshape(mean.shape).astype(mean.dtype)
            forecasts.append(Forecast(mean, variance, in_users_units(found.draws, dataset)))
        return as_given(data, dataset, forecasts, Names.forecast, keep_names)

    @_query
    def sample(
        self,
        steps: int | None = None,
        *,
        seed: int = 0,
        states: Any = None,
        inputs: Any = None,
        totals: Any = None,
        return_states: bool = False,
        keep_names: bool = False,
    ) -> Any:
        """A new sequence, (steps, D).

        Args:
            steps: its length, if `states` or `inputs` do not give that.
            states: the state of every frame, (steps,), or one state for them all.
            inputs: (steps, U), for a model that has inputs.
            totals: for a sigmoid belief network of counts, the sum of every frame, (steps,), or one for them all.
            return_states: return the pair (frames, states).
        """
        if steps is None:
            steps = next((len(given) for given in (states, inputs, totals) if np.ndim(given)), None)
        check_count("steps", steps)
        assert steps is not None
        model = self._derivation.answering("sample")
        frames, path = sampling.sample(model, self.values, self.schema, steps, seed, states, inputs, totals)
        if return_states and path is None:
            raise ModelError(f"{type(self.model).__name__} has no discrete states to return.")
        if keep_names:
            names = Names.of(frames, steps, self.schema)
            frames = names.frames(frames)
            path = names.states(path) if return_states and path is not None else None
        return (frames, path) if return_states else frames

    def r_hat(self) -> dict[str, np.ndarray]:
        """Split R-hat of everything in `draws`. Values above about 1.1 mean that the chains have not mixed."""
        return {name: split_r_hat(draws) for name, draws in self._draws().items()}

    def to_arviz(self) -> Any:
        """`draws` as ArviZ inference data. It needs the extra `conjugax[arviz]`."""
        return export.to_arviz(self._draws(), self.model.parameters() or {}, self.schema)

    def to_xarray(self) -> Any:
        """`params` as an xarray Dataset, with named axes and the names of the columns. It needs `conjugax[xarray]`."""
        return export.to_xarray(self.params, self.model.parameters() or {}, self.schema)

    def to_pandas(self, errors: StandardErrors | None = None) -> "pd.DataFrame":
        """`params` as a table, with a row for each entry: its `param`, its place along each axis, and its `value`.

        With subjects, the shared entries come first, with their `spread` and no `subject`. Each one's own follow.

        Args:
            errors: the result of `standard_errors`, for the column `standard_error`.
        """
        shared = {"value": self.params}
        own = {name: {"value": each.params} for name, each in self.subjects.items()}
        if errors is not None:
            if errors.subjects.keys() != own.keys():
                raise ModelError("These standard errors are of other subjects. Give those of this fit.")
            shared["standard_error"] = errors.params
            for name, columns in own.items():
                columns["standard_error"] = errors.subjects[name]
        if own:
            shared["spread"] = self.spread()
        return export.to_pandas(shared, own, self.model.parameters() or {}, self.schema)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a model file, whole or not at all.

        Args:
            path: where; by custom it ends in `.cjx`.
        """
        model_file.write(self, path)

    def with_section(self, name: str, section: Section) -> Self:
        """A copy that carries something of the caller's in its model file.

        Args:
            name: its key in `sections`, now and when the file is loaded.
            section: its settings and arrays.
        """
        return dataclasses.replace(self, sections={**self.sections, name: section})

    # These three have no docstring, so that the reference leaves them out: they serve the package's own pipelines.

    @functools.cached_property
    def values(self) -> Values:
        with double_precision():
            return jax.device_put(self.model.for_queries(self.params, self.schema))

    @double_precision()
    def prepare(self, data: Any, purpose: Purpose, memory: Any = None, **covariates: Any) -> Dataset:
        # The result can stand for `data` in any query of that purpose, of any fit to the same training data.
        if isinstance(data, Dataset):
            return data
        if "weights" in covariates:
            raise ModelError("Only `fit` takes weights.")
        names = covariates.pop("subjects", None)
        dataset = with_subjects(for_query(self.model.needs, self.schema, data, covariates, memory), names)
        return self.model.batched(dataset, purpose)

    @double_precision()
    def parts(self, data: Dataset, causal: bool = False) -> list[tuple[Values, Dataset]]:
        # Each subject's data, with its values. A new one's are fitted to all its frames, which no causal query may use.
        if data.subjects is None:
            return [(self.values, data)]
        old, new = subjects.divided(self, data)
        parts = list(new.values())
        values = [self.values] * len(parts)
        if parts and not causal:
            values = subjects.newcomers(self, self.values, data, parts).values
        return [
            *((self.subjects[name].values, part) for name, part in old.items()),
            *zip(values, parts, strict=True),
        ]

    @functools.cached_property
    def _derivation(self) -> Derivation:
        return Derivation(self.model, self.values, self.schema)

    def _ask(
        self,
        query: str,
        data: Any,
        seed: int,
        samples: int | None,
        known: Mapping[str, Any],
        block: str | None = None,
    ) -> tuple[Dataset, list[Any]]:
        """The prepared data, and the model's answer for each sequence."""
        dataset = self.prepare(data, "frames", **known)
        model = self._derivation.answering(query, block is not None)

        def ask(values: Values, part: Dataset) -> list[Any]:
            return part.join(queries.ask(query, model, values, part, seed, samples, block))

        return dataset, in_order(ask, self.parts(dataset, causal=query in _CAUSAL))

    def _draws(self) -> Mapping[str, np.ndarray]:
        if not self.draws or self.draws["log_likelihood"].shape[1] < 4:
            raise ModelError("This needs at least four draws a chain; fit with method=Gibbs().")
        return self.draws


def load(path: str | os.PathLike[str], *, like: AbstractModel | None = None) -> Fitted:
    """Reads a model file. It runs no code from the file.

    Args:
        path: the file.
        like: the model, if it is your own and is not registered.
    """
    return Fitted(**vars(model_file.read(path, like)))
