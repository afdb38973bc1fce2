"""The library's answers as the columns of a table."""

import numpy as np
import pandas as pd

from conjugax.cli.models.data import Data
from conjugax.cli.models.saved import Saved
from conjugax.fitting.results import Forecast, Posterior
from conjugax.io.tables.table import is_counter
from conjugax.io.tables.write import Field, Results
from conjugax.models.factorial.model import FactorialHMM


def state_fields(states: list[np.ndarray], saved: Saved) -> dict[str, Field]:
    """`state`; `label`, if the states have names; and the state of each `chain`, if there are several."""
    fields = {"states": numbered("state", states)}
    if isinstance(model := saved.fitted.model, FactorialHMM):
        shape = (model.num_states,) * model.num_chains
        fields["chains"] = numbered("chain", [np.stack(np.unravel_index(each, shape), 1) for each in states])
    if names := saved.layout.state_names:
        words = np.array([*names, ""])
        fields["labels"] = Field([words[np.minimum(each, len(names))] for each in states], ["label"])
    return fields


def posterior_fields(posteriors: list[Posterior]) -> dict[str, Field]:
    fields = {}
    if chances := [each.probabilities for each in posteriors if each.probabilities is not None]:
        fields["probabilities"] = numbered("probability", chances)
    if means := [each.mean for each in posteriors if each.mean is not None]:
        fields["latents"] = numbered("latent", means)
    if covariances := [each.covariance for each in posteriors if each.covariance is not None]:
        deviations = [np.sqrt(np.diagonal(each, axis1=-2, axis2=-1)) for each in covariances]
        fields["latent_sd"] = numbered("latent_sd", deviations)
    return fields


def forecast_fields(forecasts: list[Forecast], headings: list[str]) -> dict[str, Field]:
    """The mean under each column's own name, its variance, and the central 90% of the draws."""
    parts = {"variance": [each.variance for each in forecasts]}
    for key, level in (("lower", 0.05), ("upper", 0.95)):
        parts[key] = [np.quantile(each.draws, level, axis=0, method="inverted_cdf") for each in forecasts]
    return {
        "mean": Field([each.mean for each in forecasts], headings),
        **{key: Field(arrays, [f"{name}_{key}" for name in headings]) for key, arrays in parts.items()},
    }


def course_table(data: Data, courses: list[pd.DataFrame]) -> pd.DataFrame:
    """A row for each topic in each frame."""
    topics = courses[0].columns.to_numpy()
    index = [each.iloc[np.repeat(np.arange(len(each)), len(topics))] for each in data.index]
    fields = {
        "topics": Field([np.tile(topics, len(course)) for course in courses], ["topic"]),
        "strengths": Field([course.to_numpy().ravel() for course in courses], ["strength"]),
    }
    return Results(data.names, index, fields).table()


def continued(index: pd.DataFrame, steps: int) -> pd.DataFrame:
    """The frames after these, with each index or time column that rises in equal steps carried on."""
    future = pd.DataFrame(index=range(len(index), len(index) + steps))
    for name, column in index.items():
        if column.dtype.kind in "iuf" and is_counter(values := column.to_numpy(float)):
            coming = values[-1] + (values[-1] - values[0]) / (len(values) - 1) * np.arange(1, steps + 1)
            future[name] = coming if (coming % 1).any() else coming.astype(int)
    return future


def numbered(name: str, arrays: list[np.ndarray]) -> Field:
    return Field(arrays, ["_".join(map(str, (name, *place))) for place in np.ndindex(arrays[0].shape[1:])])
