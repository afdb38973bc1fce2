"""Any model as a scikit-learn estimator, for `GridSearchCV`, `cross_val_score` and pipelines."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import equinox as eqx
import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from conjugax.errors import ModelError
from conjugax.fitting import Fitted, fit
from conjugax.inference.method import Method
from conjugax.models.base import AbstractModel
from conjugax.registry import is_registered
from conjugax.runtime.reprs import settings_of

__all__ = ["Estimator"]

_PROBE_FRAMES = 16


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Fits a model with `conjugax.fit`, and scores it by its log likelihood a frame.

    The settings of the model and of the method are nested parameters, such as `model__num_states`,
    `model__transition__stickiness` and `method__iterations`. `X` is what `fit` takes: scikit-learn splits a list by
    sequence, and an array by row. `y` is ignored, so that a scorer may use it, except by a `CRF`, whose labels it is.
    `inputs` are as for `conjugax.fit`.
    `get_feature_names_out` calls the columns of `transform` `estimator0`, `estimator1` and so on.

    Args:
        model: such as `HMM(num_states=3)`.
        method: by default the model's own.
        seed: as for `conjugax.fit`.
        restarts: the same.

    Attributes:
        fitted_: the `Fitted`, with every other query.
    """

    # With scikit-learn's metadata routing, `inputs` then reach both methods unasked.
    __metadata_request__fit: ClassVar = {"inputs": True}
    __metadata_request__score: ClassVar = {"inputs": True}

    fitted_: Fitted

    def __init__(
        self, model: AbstractModel, *, method: Method | None = None, seed: int = 0, restarts: int = 1
    ) -> None:
        self.model = model
        self.method = method
        self.seed = seed
        self.restarts = restarts

    def fit(self, X: Any, y: Any = None, inputs: Any = None) -> Self:
        """Fits the model, and keeps the result as `fitted_`.

        Args:
            X: an array with a row for each frame, or a list of them.
            y: a `CRF`'s labels. Other models ignore it.
            inputs: known covariates of each frame, shaped like `X`. The other methods take all three alike.
        """
        settings: dict[str, Any] = {"method": self.method, "seed": self.seed, "restarts": self.restarts}
        self.fitted_ = fit(self.model, X, inputs=inputs, labels=self._labels(y), **settings)
        self.n_features_in_ = self.fitted_.schema.features
        if all(isinstance(name, str) for name in getattr(X, "columns", [None])):
            self.feature_names_in_ = np.asarray(X.columns, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def score(self, X: Any, y: Any = None, inputs: Any = None) -> float:
        """The log likelihood in nats a frame, or the model's bound on it."""
        return self._fitted.log_likelihood(X, inputs=inputs, labels=self._labels(y)).per_frame

    def predict(self, X: Any, inputs: Any = None) -> Any:
        """Each frame's state. This is `Fitted.states`, and not `Fitted.predict`."""
        return self._fitted.states(X, inputs=inputs)

    def predict_proba(self, X: Any, inputs: Any = None) -> Any:
        """The probabilities of each frame's states."""
        found = self._fitted.posterior(X, inputs=inputs)
        if (found[0] if isinstance(found, list) else found).probabilities is None:
            raise ModelError(f"{type(self.model).__name__} has no discrete states; use `transform`.")
        return [each.probabilities for each in found] if isinstance(found, list) else found.probabilities

    def transform(self, X: Any, inputs: Any = None) -> Any:
        """The mean of each frame's continuous latent or, for a model with none, its states' probabilities."""
        return self._fitted.encode(X, inputs=inputs)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments and, if `deep`, the settings within them."""
        own = super().get_params(deep=False)
        return dict(_nested(own)) if deep else own

    def set_params(self, **params: Any) -> Self:
        """Sets `params` by name. Models and methods are immutable, so one whose settings change is replaced."""
        return super().set_params(**_changed(self.get_params(deep=False), params, ""))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _fitted(self) -> Fitted:
        check_is_fitted(self)
        return self.fitted_

    @property
    def _n_features_out(self) -> int:
        """The width of `transform`, found by encoding a few frames that every kind of data allows."""
        schema = self._fitted.schema
        frames = schema.scaling.undo(np.ones((_PROBE_FRAMES, schema.features)))
        if schema.image:
            frames = frames.reshape(-1, *schema.image)
        inputs = np.zeros((_PROBE_FRAMES, schema.inputs)) if schema.inputs else None
        return self._fitted.encode(frames, inputs=inputs).shape[-1]

    def _labels(self, y: Any) -> Any:
        return y if self.model.needs.conditional else None


def _settings(value: Any) -> dict[str, Any]:
    """Those that may be searched over. A user's own network is a module too, but its fields are weights."""
    described = isinstance(value, AbstractModel | Method) or is_registered(type(value))
    return settings_of(value) if described and isinstance(value, eqx.Module) else {}


def _nested(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        yield name, value
        yield from ((f"{name}__{inner}", part) for inner, part in _nested(_settings(value)))


def _changed(settings: Mapping[str, Any], changes: Mapping[str, Any], path: str) -> dict[str, Any]:
    """The new values of those `settings` that `changes` name or reach into."""
    changed = {}
    for name in dict.fromkeys(key.partition("__")[0] for key in changes):
        if name not in settings:
            known = (
                f"There are {', '.join(settings)}." if settings else f"Give {path[:-2]} as an object first."
            )
            raise ModelError(f"There is no parameter {path + name!r}. {known}")
        value = changes.get(name, settings[name])
        prefix = f"{name}__"
        if inner := {
            key.removeprefix(prefix): each for key, each in changes.items() if key.startswith(prefix)
        }:
            parts = _changed(_settings(value), inner, path + prefix)
            value = dataclasses.replace(value, **parts)
        changed[name] = value
    return changed
