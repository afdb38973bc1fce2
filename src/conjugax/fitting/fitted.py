"""A model with its parameters, and the questions that it answers."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from conjugax.data.dataset import Dataset
from conjugax.data.prepare import for_query
from conjugax.data.schema import Schema
from conjugax.data.sequences import Sequences, read
from conjugax.data.validate import check_values, future_inputs_of
from conjugax.errors import DataError, ModelError
from conjugax.fitting import model_file, queries
from conjugax.fitting.asking import ask, completion, finite, for_queries, futures, key_of, likelihood
from conjugax.fitting.naming import Names, to_xarray
from conjugax.fitting.planning import Purpose
from conjugax.fitting.record import Record
from conjugax.fitting.results import Forecast, LogLikelihood, Posterior, Section
from conjugax.inference.conjugate.gibbs import split_r_hat
from conjugax.models.base import AbstractModel, Values
from conjugax.models.parameters import checked
from conjugax.runtime.settings import check_count, check_output


@contextlib.contextmanager
def double_precision() -> Iterator[None]:
    """Global blocks are float64 and frames keep their type. Only the outermost call may enter this."""
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fitted(Record):
    """A model with its parameters, as `fit` and `load` return it.

    A query takes one sequence and returns one result, or a list and returns a list. NaN is a missing cell.
    Results are NumPy arrays in the user's units. Each query also takes, by keyword, whichever of `inputs`,
    `labels`, `noise` and `confidence` the model does, in the same form as the data, and a `memory` budget
    for its work, as `fit` does. Models with networks answer by averaging `samples` draws, which follow from `seed`.

    With `keep_names=True` a result has the index and the column names of its data. It is a pandas object or, for
    xarray data, an xarray object.

    Attributes:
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
    """

    @classmethod
    def from_params(cls, model: AbstractModel, params: Mapping[str, Any]) -> Self:
        """A model with known parameters, named and shaped as in `params`."""
        if (declared := model.parameters()) is None:
            raise ModelError(
                f"{type(model).__name__} does not declare its `parameters`, so they cannot be checked."
            )
        arrays, sizes = checked(declared, params, model.sizes())
        return cls(model, arrays, model.schema_of(sizes))

    def __repr__(self) -> str:
        text = f"Fitted {self.model!r} of {self.schema.features} column{'s' * (self.schema.features > 1)}"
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

    @double_precision()
    def states(
        self,
        data: Any,
        *,
        seed: int = 0,
        samples: int | None = None,
        keep_names: bool = False,
        **covariates: Any,
    ) -> Any:
        """One label for each frame, (T,). Each model says how it is chosen."""
        dataset = self._dataset(data, covariates)
        states = dataset.join(self._ask("states", dataset, seed, samples))
        return _as_given(
            data, dataset, [labels.astype(np.int64) for labels in states], Names.states, keep_names
        )

    @double_precision()
    def posterior(
        self,
        data: Any,
        *,
        seed: int = 0,
        samples: int | None = None,
        keep_names: bool = False,
        **covariates: Any,
    ) -> Any:
        """The states' `probabilities`, and the latent's `mean` and `covariance`, given the whole sequence."""
        dataset = self._dataset(data, covariates)
        posteriors = self._posteriors_from("posterior", dataset, seed, samples)
        return _as_given(data, dataset, posteriors, Names.posterior, keep_names)

    @double_precision()
    def filter(
        self,
        data: Any,
        *,
        seed: int = 0,
        samples: int | None = None,
        keep_names: bool = False,
        **covariates: Any,
    ) -> Any:
        """As `posterior`, for each frame given only the frames up to it."""
        dataset = self._dataset(data, covariates)
        posteriors = self._posteriors_from("filter", dataset, seed, samples)
        return _as_given(data, dataset, posteriors, Names.posterior, keep_names)

    @double_precision()
    def encode(
        self,
        data: Any,
        *,
        seed: int = 0,
        samples: int | None = None,
        keep_names: bool = False,
        **covariates: Any,
    ) -> Any:
        """A code for each frame, (T, code): the mean of its continuous latent, or else its states' probabilities."""
        dataset = self._dataset(data, covariates)
        codes = list(map(finite, dataset.join(self._ask("encode", dataset, seed, samples))))
        return _as_given(data, dataset, codes, Names.codes, keep_names)

    @double_precision()
    def reconstruct(
        self,
        data: Any,
        *,
        seed: int = 0,
        samples: int | None = None,
        keep_names: bool = False,
        **covariates: Any,
    ) -> Any:
        """The data, denoised: each frame's expected value given its latent variables, which have seen it."""
        dataset = self._dataset(data, covariates)
        frames = self._frames_from("reconstruct", dataset, seed, samples)
        return _as_given(data, dataset, frames, Names.frames, keep_names)

    @double_precision()
    def log_likelihood(
        self,
        data: Any,
        *,
        estimator: str | None = None,
        seed: int = 0,
        samples: int | None = None,
        **covariates: Any,
    ) -> LogLikelihood:
        """log p(data | params), pooled over a list. It is −inf for data that the model rules out.

        The result has `total` and `per_frame` in nats, `frames`, and `kind`: "exact", "bound" or "estimate".

        Args:
            estimator: for a model with networks, "bound" or one of the tighter estimates that it documents.
        """
        return likelihood(
            self.model, self._values, self._dataset(data, covariates, "sums"), estimator, seed, samples
        )

    @double_precision()
    def predict(
        self,
        data: Any,
        *,
        seed: int = 0,
        samples: int | None = None,
        keep_names: bool = False,
        **covariates: Any,
    ) -> Any:
        """Each frame's expected value given only the frames before it, shaped like the data."""
        dataset = self._dataset(data, covariates)
        frames = self._frames_from("predict", dataset, seed, samples)
        return _as_given(data, dataset, frames, Names.frames, keep_names)

    @double_precision()
    def impute(
        self,
        data: Any,
        *,
        seed: int = 0,
        samples: int | None = None,
        keep_names: bool = False,
        **covariates: Any,
    ) -> Any:
        """The data, with each missing cell replaced by its expected value given all the observed ones."""
        dataset = self._dataset(data, covariates)
        frames = self._filled(dataset, dataset.join(self._ask("impute", dataset, seed, samples)))
        return _as_given(data, dataset, frames, Names.frames, keep_names)

    @double_precision()
    def completions(
        self, data: Any, draws: int = 10, *, seed: int = 0, keep_names: bool = False, **covariates: Any
    ) -> Any:
        """Several ways to fill the gaps, (draws, T, D). Each is `impute` given one draw of the latent variables."""
        check_count("draws", draws)
        dataset = self._dataset(data, covariates)
        check_output(draws * sum(dataset.sequences.lengths) * self.schema.features, "draws")
        keys = jax.random.split(key_of(seed), draws)
        ways = (dataset.join(completion(self.model, self._values, dataset, key)) for key in keys)
        frames = self._filled(dataset, list(map(np.stack, zip(*ways, strict=True))))
        return _as_given(data, dataset, frames, Names.completions, keep_names)

    @double_precision()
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
        **covariates: Any,
    ) -> Any:
        """The `mean`, `variance` and `draws` of the `steps` frames after the data.

        The mean and variance are exact where the model has a closed form, and otherwise those of the draws.

        Args:
            future_inputs: the inputs of the coming frames, (steps, U), for a model that has inputs.
        """
        check_count("steps", steps)
        check_count("draws", draws)
        if self.model.needs.independent:
            raise ModelError(
                f"{type(self.model).__name__} has independent rows, so nothing comes next; use `sample`."
            )
        dataset, forecasts = self._dataset(data, covariates), []
        lengths = [steps] * len(dataset.sequences.sources)
        check_output(len(lengths) * steps * draws * self.schema.features, "steps", "draws")
        inputs = future_inputs_of(self.schema, future_inputs, lengths, "future_inputs")
        for found in futures(self.model, self._values, dataset, inputs, draws, seed, samples):
            mean = self._frames(found.mean, dataset)
            variance = (found.variance * self.schema.scaling.scale**2).reshape(mean.shape).astype(mean.dtype)
            forecasts.append(Forecast(mean, variance, self._frames(found.draws, dataset)))
        return _as_given(data, dataset, forecasts, Names.forecast, keep_names)

    @double_precision()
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
        check_output(steps * self.schema.features, "steps")
        (coming,) = future_inputs_of(self.schema, inputs, [steps], "inputs")
        if totals is not None:
            coming = self._totals(totals, steps)
        elif self.model.takes_totals and not self.schema.trials:
            raise ModelError("This model was not fitted on counts, so it has no usual total. Give `totals`.")
        frames, labels = queries.simulate(
            self.model,
            self._values,
            jnp.asarray(coming),
            jnp.asarray(self._path(states, steps)),
            key_of(seed),
        )
        if return_states and labels is None:
            raise ModelError(f"{type(self.model).__name__} has no discrete states to return.")
        frames = finite(self.schema.scaling.undo(np.asarray(frames)))
        whole = self.model.needs.support not in ("real", "positive") and not self.schema.grey
        drawn = _shaped(np.asarray(frames, np.int64 if whole else None), self.schema)
        path = np.asarray(labels, np.int64) if return_states else None
        if keep_names:
            names = Names.of(drawn, steps, self.schema)
            drawn, path = names.frames(drawn), None if path is None else names.states(path)
        return drawn if path is None else (drawn, path)

    def r_hat(self) -> dict[str, np.ndarray]:
        """Split R-hat of everything in `draws`. Values above about 1.1 mean that the chains have not mixed."""
        return {name: split_r_hat(draws) for name, draws in self._draws().items()}

    def to_arviz(self) -> Any:
        """`draws` as ArviZ inference data. It needs the extra `conjugax[arviz]`."""
        from conjugax.fitting.arviz_export import to_arviz

        return to_arviz(self._draws(), self.model.parameters() or {}, self.schema)

    def to_xarray(self) -> Any:
        """`params` as an xarray Dataset, with named axes and the names of the columns. It needs `conjugax[xarray]`."""
        return to_xarray(self.params, self.model.parameters() or {}, self.schema)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a model file, whole or not at all."""
        model_file.write(self, path)

    def with_section(self, name: str, section: Section) -> Self:
        """A copy that carries `section` in its model file, and has it in `sections` when loaded."""
        return dataclasses.replace(self, sections={**self.sections, name: section})

    @functools.cached_property
    def _values(self) -> Values:
        return jax.device_put(self.model.from_params(self.params, self.schema))

    def _dataset(self, data: Any, options: Mapping[str, Any], purpose: Purpose = "frames") -> Dataset:
        if "weights" in options:
            raise ModelError("Only `fit` takes weights.")
        covariates = {name: value for name, value in options.items() if name != "memory"}
        dataset = for_query(self.model.needs, self.schema, data, covariates, options.get("memory"))
        return for_queries(self.model, dataset, purpose)

    def _ask(self, query: str, dataset: Dataset, seed: int, samples: int | None) -> Iterator[Any]:
        return ask(query, self.model, self._values, dataset, seed, samples)

    def _frames_from(self, query: str, dataset: Dataset, seed: int, samples: int | None) -> list[np.ndarray]:
        parts = dataset.join(self._ask(query, dataset, seed, samples))
        return [self._frames(part, dataset) for part in parts]

    def _frames(self, standardised: np.ndarray, dataset: Dataset) -> np.ndarray:
        frames = finite(self.schema.scaling.undo(standardised).astype(dataset.sequences.dtype))
        return _shaped(frames, dataset.sequences)

    def _posteriors_from(
        self, query: str, dataset: Dataset, seed: int, samples: int | None
    ) -> list[Posterior]:
        answers = dataset.join(map(dict, self._ask(query, dataset, seed, samples)))
        return [Posterior(**parts) for parts in answers]

    def _filled(self, dataset: Dataset, parts: list[np.ndarray]) -> list[np.ndarray]:
        """The data, with its missing cells taken from standardised frames, (..., T, D)."""
        results = []
        for source, part in zip(dataset.sequences.sources, parts, strict=True):
            filled = self._frames(part, dataset)
            given = _shaped(read(source, slice(0, part.shape[-2])), dataset.sequences)
            results.append(np.where(np.isnan(given), filled, given).astype(filled.dtype))
        return results

    def _path(self, states: Any, steps: int) -> np.ndarray:
        if states is None:
            return np.full(steps, -1)
        if not (count := self.model.needs.num_labels):
            raise ModelError(f"{type(self.model).__name__} has no single discrete state to clamp.")
        if np.shape(states) not in ((), (steps,)) or not np.isin(states, np.arange(count)).all():
            raise DataError(f"states must be one state from 0 to {count - 1}, or {steps} of them.")
        return np.broadcast_to(states, steps).astype(int)

    def _totals(self, totals: Any, steps: int) -> np.ndarray:
        if not self.model.takes_totals:
            raise ModelError(f"This {type(self.model).__name__} takes no totals.")
        if np.shape(totals) not in ((), (steps,)):
            raise DataError(f"totals must be one number, or {steps} of them.")
        column = np.broadcast_to(totals, steps).astype(float)[:, None]
        check_values(
            np.nan_to_num(column, nan=np.inf), "count", lambda frame, _: f"The total of frame {frame}"
        )
        return column

    def _draws(self) -> Mapping[str, np.ndarray]:
        if not self.draws or self.draws["log_likelihood"].shape[1] < 4:
            raise ModelError("This needs at least four draws a chain; fit with method=Gibbs().")
        return self.draws


def load(path: str | os.PathLike[str], *, like: AbstractModel | None = None) -> Fitted:
    """Reads a model file. It runs no code from the file, so a model of your own is registered or given as `like`."""
    return Fitted(**vars(model_file.read(path, like)))


def _shaped(frames: np.ndarray, like: Schema | Sequences) -> np.ndarray:
    """From a vector a frame to the user's own shape of one."""
    return (
        frames[..., 0] if like.flat else frames.reshape(frames.shape[:-1] + (like.image or frames.shape[-1:]))
    )


def _as_given(
    data: Any, dataset: Dataset, results: list[Any], dress: Callable[[Names, Any], Any], keep_names: bool
) -> Any:
    """One result for one sequence, and a list for a list."""
    many = dataset.sequences.many
    if keep_names:
        each = zip(data if many else [data], dataset.sequences.lengths, results, strict=True)
        results = [dress(Names.of(given, length, dataset.schema), result) for given, length, result in each]
    return results if many else results[0]
