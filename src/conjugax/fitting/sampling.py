"""Drawing a new sequence from a model, under the states, inputs and totals that the user sets."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from conjugax.data.schema import Schema
from conjugax.data.validate import check_values, future_inputs_of
from conjugax.errors import DataError, ModelError
from conjugax.fitting.answers import shaped
from conjugax.fitting.queries import finite, key_of, simulate
from conjugax.models.base import AbstractModel, Values
from conjugax.runtime.settings import check_output


def sample(
    model: AbstractModel,
    values: Values,
    schema: Schema,
    steps: int,
    seed: int,
    states: Any,
    inputs: Any,
    totals: Any,
) -> tuple[np.ndarray, np.ndarray | None]:
    """The frames, in the user's units and shape, and their states if the model has any. See `Fitted.sample`."""
    check_output(steps * schema.features, "steps")
    (coming,) = future_inputs_of(schema, inputs, [steps], "inputs")
    if totals is not None:
        coming = _totals(model, totals, steps)
    elif model.takes_totals and not schema.trials:
        raise ModelError("This model was not fitted on counts, so it has no usual total. Give `totals`.")
    clamped = _clamped(model, states, steps)

    frames, path = simulate(model, values, jnp.asarray(coming), jnp.asarray(clamped), key_of(seed))
    frames = finite(schema.scaling.undo(np.asarray(frames)))
    if not model.needs.continuous.any() and not schema.grey:
        frames = frames.astype(np.int64)
    return shaped(frames, schema), None if path is None else np.asarray(path, np.int64)


def _clamped(model: AbstractModel, states: Any, steps: int) -> np.ndarray:
    """The state of every frame, with −1 where it is to be drawn."""
    if states is None:
        return np.full(steps, -1)
    count = model.needs.num_labels
    if not count:
        raise ModelError(f"{type(model).__name__} has no single discrete state to clamp.")
    if np.shape(states) not in ((), (steps,)) or not np.isin(states, np.arange(count)).all():
        raise DataError(f"states must be one state from 0 to {count - 1}, or {steps} of them.")
    return np.broadcast_to(states, steps).astype(int)


def _totals(model: AbstractModel, totals: Any, steps: int) -> np.ndarray:
    """The sum of every frame, as the model's one input."""
    if not model.takes_totals:
        raise ModelError(f"This {type(model).__name__} takes no totals.")
    if np.shape(totals) not in ((), (steps,)):
        raise DataError(f"totals must be one number, or {steps} of them.")
    column = np.broadcast_to(totals, steps).astype(float)[:, None]
    check_values(np.nan_to_num(column, nan=np.inf), "count", lambda row, _: f"The total of frame {row}")
    return column
