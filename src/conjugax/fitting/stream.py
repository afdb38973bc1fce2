"""Filtering a frame at a time, for experiments that react to what they measure.

The arithmetic of a step takes a few microseconds, and each NumPy call around it, or array passed to it, takes as long.
So the compiled step checks and standardises the frame too, and all that it gives is in one vector.
"""

import dataclasses
import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from conjugax.data.batch import Batch, Gaps
from conjugax.data.schema import Needs, Schema
from conjugax.data.validate import check_categories, check_values, in_support
from conjugax.errors import DataError
from conjugax.fitting.plan import double_precision
from conjugax.fitting.results import Posterior
from conjugax.models.base import AbstractModel, Streaming, Values
from conjugax.runtime.inline import compile_inline


class _State(NamedTuple):
    """What a step gives: whether it accepts the frame, what `filter` gives for it, and the filter's carry."""

    accepted: Array
    answer: Mapping[str, Array]
    carry: PyTree


class Stream:
    """A filter that takes one frame at a time, in constant time and memory.

    `Fitted.stream` makes one, from its `model`, `values` and `schema`. It is compiled then, so no frame waits for
    that. It runs on the CPU, even beside a GPU, and on the thread that calls it.

    Attributes:
        frames: how many it has taken since it was made or `reset`.
    """

    def __init__(self, model: AbstractModel, values: Values, schema: Schema) -> None:
        self._schema = dataclasses.replace(schema, gaps=False, noise=False)
        self._needs = model.needs
        self._has_categories = bool(model.needs.has("category").any())
        blank = np.zeros(schema.features + schema.inputs)
        with double_precision(), jax.default_device(jax.local_devices(backend="cpu")[0]):
            streaming = model.streaming(jax.device_put(jax.device_get(values)), self._schema)
            _, answer = jax.eval_shape(
                lambda row: streaming.step(streaming.first, _batch(schema, row)), blank
            )
            nothing: dict[str, Any] = {name: np.zeros(part.shape) for name, part in answer.items()}
            first, unravel = ravel_pytree(_State(jnp.array(False), nothing, streaming.first))
            self._first = np.asarray(first)
            numbered = unravel(jnp.arange(len(first), dtype=float))
            self._places = {name: np.asarray(places, int) for name, places in numbered.answer.items()}
            step = functools.partial(_step, streaming, self._needs, schema, unravel)
            self._step = compile_inline(step, self._first, blank)
            # The first calls set up JAX's dispatch, for a state in NumPy and then for one of its own.
            self._step(self._step(self._first, blank), blank)
        self.reset()

    def __repr__(self) -> str:
        return f"<Stream after {self.frames} frames>"

    def reset(self) -> None:
        """Forgets every frame, so that the next is the first of a new sequence."""
        self._state = self._first
        self.frames = 0

    def update(self, frame: Any, inputs: Any = None) -> Posterior:
        """Takes the next frame, and returns what `Fitted.filter` gives for it. After an error, nothing was taken.

        Args:
            frame: a number for each column, with NaN for a missing one. A dict or a pandas row is matched by name.
            inputs: this frame's inputs, likewise, for a model that has them.
        """
        schema = self._schema
        row = _row(frame, "frame", schema.columns, schema.features)
        if self._has_categories:
            self._check(row)
            check_categories(self._needs, row, schema.categories)
        if inputs is not None or schema.inputs:
            known = _row(() if inputs is None else inputs, "inputs", schema.input_columns, schema.inputs)
            row = np.concatenate([row, known])

        with jax.enable_x64(True):
            state = self._step(self._state, row)
        found = np.asarray(state)
        if not found[0]:
            self._refuse(row)
        self._state = state
        self.frames += 1
        return Posterior(**{name: found[places] for name, places in self._places.items()})

    def _check(self, values: np.ndarray) -> None:
        names = self._schema.columns or range(len(values))
        check_values(values, self._needs.support, lambda at: f"Column {names[at]!r} of frame {self.frames}")

    def _refuse(self, row: np.ndarray) -> NoReturn:
        """Says why the step did not accept this frame and its inputs."""
        values, inputs = np.split(row, [self._schema.features])
        self._check(values)
        if not np.isfinite(inputs).all():
            raise DataError(
                f"The inputs of frame {self.frames} are {inputs}, but must all be finite numbers."
            )
        raise DataError(
            f"The model gives frame {self.frames} a probability of zero, or its dynamics have run away over a "
            "long gap. Give NaN in its place, or start again with `reset`."
        )


def _row(given: Any, name: str, columns: tuple[str, ...] | None, width: int) -> np.ndarray:
    """One frame's numbers, in the order of the model's columns."""
    if columns and hasattr(given, "keys"):
        by_name = {str(key): value for key, value in given.items()}
        if absent := [column for column in columns if column not in by_name]:
            raise DataError(f"There is no column {absent[0]!r} in the {name}.")
        missing = getattr(sys.modules.get("pandas"), "NA", None)  # whoever has one has imported it
        given = [np.nan if by_name[column] is missing else by_name[column] for column in columns]
    try:
        given = np.ma.filled(given.astype(float), np.nan) if np.ma.isMaskedArray(given) else given
        row = np.asarray(given, float).ravel()
    except (TypeError, ValueError) as error:
        raise DataError(f"The {name} must be numbers: {error}") from None
    if len(row) != width:
        raise DataError(f"The model takes {width or 'no'} numbers as its {name}, but was given {len(row)}.")
    return row


def _step(
    streaming: Streaming,
    needs: Needs,
    schema: Schema,
    unravel: Callable[[Array], _State],
    state: Array,
    row: Array,
) -> Array:
    """From one ravelled `_State` to the next, given a row that holds the frame and then its inputs."""

    def step(frame: Batch) -> Array:
        carry, answer = streaming.step(unravel(state).carry, frame)
        values, inputs = jnp.split(row, [schema.features])
        valid = jnp.all(in_support(values, needs.support) | jnp.isnan(values)) & jnp.isfinite(inputs).all()
        accepted = valid & jnp.isfinite(ravel_pytree(answer)[0]).all()
        return ravel_pytree(_State(accepted, answer, carry))[0]

    frame = _batch(schema, row)
    # A complete frame does not pay for integrating out the cells that it might have lacked.
    lacking = dataclasses.replace(frame, gaps=Gaps(1, int(schema.features > 1), schema.features - 1))
    return jax.lax.cond(frame.observed.all(), lambda: step(frame), lambda: step(lacking))


def _batch(schema: Schema, row: Any) -> Batch:
    """The standardised batch of one frame."""
    values = schema.scaling.apply(row[: schema.features])
    inputs = schema.input_scaling.apply(row[schema.features :])
    observed = ~jnp.isnan(values)
    return Batch(
        jnp.where(observed, values, 0)[None, None],
        observed[None, None],
        lengths=jnp.ones(1, jnp.int32),
        weights=jnp.ones((1, 1)),
        inputs=jnp.asarray(inputs)[None, None] if schema.inputs else None,
    )
