"""Gibbs draws in ArviZ's layout."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from conjugax.data.schema import Schema
from conjugax.errors import ModelError
from conjugax.fitting.naming import coordinates, dimensions
from conjugax.models.parameters import Parameter


def to_arviz(draws: Mapping[str, np.ndarray], declared: Mapping[str, Parameter], schema: Schema) -> Any:
    try:
        import arviz
    except ImportError as error:
        raise ModelError("Exporting draws needs ArviZ; install conjugax with the extra [arviz].") from error

    names: dict[str, Any] = {"dims": dimensions(declared), "coords": coordinates(schema)}
    groups: dict[str, Any] = {
        "posterior": {
            name: array for name, array in draws.items() if name != "log_likelihood" and array.size
        },
        "sample_stats": {"total_log_likelihood": draws["log_likelihood"]},
    }
    if arviz.__version__.startswith("0."):  # ArviZ 1 needs Python 3.12
        return arviz.from_dict(**groups, **names)
    return arviz.from_dict(groups, **names)
