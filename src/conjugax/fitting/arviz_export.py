"""Gibbs draws in ArviZ's layout."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from conjugax.errors import ModelError
from conjugax.models.parameters import Parameter


def to_arviz(draws: Mapping[str, np.ndarray], declared: Mapping[str, Parameter]) -> Any:
    try:
        import arviz
    except ImportError as error:
        raise ModelError("Exporting draws needs ArviZ; install conjugax with the extra [arviz].") from error

    # An array cannot have two axes of one name.
    dims = {
        name: [axis + "_2" * (axis in axes[:index]) for index, axis in enumerate(axes)]
        for name, (axes, *_) in declared.items()
    }
    groups: dict[str, Any] = {
        "posterior": {
            name: array for name, array in draws.items() if name != "log_likelihood" and array.size
        },
        "sample_stats": {"total_log_likelihood": draws["log_likelihood"]},
    }
    if arviz.__version__.startswith("0."):  # ArviZ 1 needs Python 3.12
        return arviz.from_dict(**groups, dims=dims)
    return arviz.from_dict(groups, dims=dims)
