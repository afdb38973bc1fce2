"""The named parameters that users see and model files hold: their shapes and their valid values."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from conjugax.errors import ModelError

Params = Mapping[str, np.ndarray]
Domain = Literal["real", "positive", "non-negative", "probability", "simplex", "covariance"]


class Parameter(NamedTuple):
    """One array of a model's parameters.

    Attributes:
        axes: a name for each axis; axes of one name have one size. `features`, `inputs` and `categories` are
            those of the data, and `states` is what a relabelling permutes.
        default: what fills the array if the user gives none.
    """

    axes: tuple[str, ...]
    domain: Domain = "real"
    default: float | None = None


def _is_covariance(matrices: np.ndarray) -> bool:
    variances = np.diagonal(matrices, axis1=-2, axis2=-1)
    if np.any(variances <= 0):
        return False
    correlations = matrices / np.sqrt(variances[..., None] * variances[..., None, :])
    return (
        np.allclose(correlations, correlations.mT, atol=1e-5)
        and np.all(np.linalg.eigvalsh(correlations) > 0).item()
    )


_DOMAINS: dict[str, tuple[Callable[[np.ndarray], Any], str]] = {
    "real": (lambda x: True, "finite"),
    "positive": (lambda x: np.all(x > 0), "positive"),
    "non-negative": (lambda x: np.all(x >= 0), "at least zero"),
    "probability": (lambda x: np.all((x >= 0) & (x <= 1)), "between 0 and 1"),
    "simplex": (
        lambda x: np.all(x >= 0) and np.allclose(x.sum(-1), 1, atol=1e-4),
        "probabilities that sum to 1 along the last axis",
    ),
    "covariance": (_is_covariance, "symmetric and positive definite"),
}


def checked(
    declared: Mapping[str, Parameter], params: Mapping[str, Any], sizes: Mapping[str, int]
) -> tuple[dict[str, np.ndarray], dict[str, int]]:
    """`params` as float64 arrays with defaults filled in, and the size of every axis."""
    if unknown := params.keys() - declared.keys():
        raise ModelError(f"The model has no parameter {min(unknown)!r}; it has {', '.join(declared)}.")
    arrays, sizes = {}, dict(sizes)
    for name, (axes, domain, default) in declared.items():
        if name not in params:
            if default is None:
                raise ModelError(f"The parameter {name!r}, of shape ({', '.join(axes)}), is missing.")
            continue
        try:
            arrays[name] = array = np.array(params[name], dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ModelError(f"The parameter {name!r} is not an array of numbers.") from error
        if array.ndim != len(axes) or any(
            sizes.setdefault(a, n) != n for a, n in zip(axes, array.shape, strict=True)
        ):
            wanted = ", ".join(f"{axis}={sizes[axis]}" if axis in sizes else axis for axis in axes)
            raise ModelError(f"The parameter {name!r} has shape {array.shape}, but should be ({wanted}).")
        valid, wanted = _DOMAINS[domain]
        if not (finite := np.isfinite(array).all()) or not valid(array):
            raise ModelError(f"The parameter {name!r} must be {wanted if finite else 'finite'}.")
    for name in declared.keys() - arrays.keys():
        axes, _, default = declared[name]
        arrays[name] = np.full([sizes.get(axis, 0) for axis in axes], default, dtype=np.float64)
    return {name: arrays[name] for name in declared}, sizes


def relabel(
    declared: Mapping[str, Parameter], params: Params, order: np.ndarray, lead: int = 0
) -> dict[str, np.ndarray]:
    """The same parameters with old state `order[k]` as state k. They may have `lead` more axes in front."""
    result = dict(params)
    for name in params.keys() & declared.keys():
        for axis, kind in enumerate(declared[name].axes, lead):
            if kind == "states":
                result[name] = np.take(result[name], order, axis)
    return result
