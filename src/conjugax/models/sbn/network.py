"""A sigmoid belief network's structure, and its weights: as layers, and under stable names in the user's units."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from conjugax.data.schema import Scaling, Schema
from conjugax.models.base import Values
from conjugax.models.parameters import Parameter, Params
from conjugax.models.sbn.layers import AbstractObservations, Layer, Units

# The limits of real observations, each with a value that is as good as none and that float32 can work with.
SCALE_LIMITS = {"log_scale.lowest": -40.0, "log_scale.highest": 40.0}
DRAW_LIMITS = {"draws.lowest": -1e20, "draws.highest": 1e20}


class DataConstants(NamedTuple):
    """Constants of the training data. Centring inputs changes no distribution, but training needs it.

    Attributes:
        center, scale: a frame enters a layer as (frame − center) / scale.
        half: a binary unit enters one less this.
        total: the sum of a typical frame of counts.
        grey: whether the frames had values between 0 and 1, so that a probability stands for a drawn bit.
        innovation: the typical deviation of a standardised real value from what its last one suggests.
    """

    center: Float[Array, " features"]
    scale: Float[Array, " features"]
    half: Float[Array, ""]
    total: Float[Array, ""]
    grey: Float[Array, ""]
    innovation: Float[Array, ""] | float = 1.0

    def standardize(self, frames: Units) -> Units:
        return (frames - self.center) / self.scale


class Network(NamedTuple):
    """Hidden layers are listed from the bottom up. The top one is binary, and so are the others unless `rectified`."""

    prior: tuple[Layer, ...]
    recognition: tuple[Layer, ...]
    observations: AbstractObservations
    constants: DataConstants
    lags: int
    rectified: bool

    def binary(self, level: int) -> bool:
        return not self.rectified or level == len(self.prior) - 1

    def fire(self, level: int, activations: Units, noise: Units | None) -> Units:
        """A layer's centred output. With logistic noise, a binary unit is on with probability σ(activation)."""
        if not self.binary(level):
            return jax.nn.relu(activations)
        assert noise is not None
        return (activations + noise > 0).astype(activations.dtype) - self.constants.half

    def noise(self, key: jax.Array, rows: tuple[int, ...]) -> list[Units | None]:
        """What `fire` needs, for each layer."""
        return [
            jax.random.logistic(jax.random.fold_in(key, level), rows + layer.bias.shape, layer.bias.dtype)
            if self.binary(level)
            else None
            for level, layer in enumerate(self.prior)
        ]


class Wiring(NamedTuple):
    """The axes of a layer's output and of its inputs: `features`, `within`, or `hidden0`, `hidden1` and so on."""

    out: str
    given: str | None
    own: str | None
    below: str | None

    def axes(self, starts: bool) -> dict[str, tuple[str, ...]]:
        """Of each of the `Layer`'s arrays."""
        axes: dict[str, tuple[str, ...]] = {"bias": (self.out,)}
        if starts and (self.own or self.below):
            axes["start"] = self.out, "lags"
        if self.given:
            axes["given"] = self.out, self.given
        if self.own:
            axes["own"] = self.out, "lags", self.own
        if self.below:
            axes["below"] = self.out, "lags", self.below
        return axes


class Structure(NamedTuple):
    """Which layers a model has, and what each reads.

    Attributes:
        depth: the number of hidden layers.
        lagged_frames: whether a layer also reads the past of the one beneath, as in a TSBN.
        rectified: whether the layers beneath the top one are deterministic.
        starts: whether inputs are centred, and layers have biases for the steps before the sequence.
    """

    depth: int
    lagged_frames: bool
    rectified: bool
    observations: str
    within_frame: bool
    starts: bool

    @property
    def layers(self) -> dict[str, Wiring]:
        names = ["features", *(f"hidden{level}" for level in range(self.depth)), None]
        emission = Wiring("features", names[1], "features" if self.lagged_frames else None, None)
        layers = {"emission": emission}
        if self.observations == "real":
            layers["log_scale"] = emission
        if self.within_frame:
            layers["context"] = emission._replace(out="within")
        for level in range(self.depth):
            lower, own, upper = names[level : level + 3]
            below = lower if self.lagged_frames and not (self.rectified and upper is None) else None
            layers[f"prior.{level}"] = Wiring(str(own), upper, own, below)
            layers[f"recognition.{level}"] = Wiring(str(own), lower, own, below)
        return layers

    @property
    def others(self) -> dict[str, Parameter]:
        """The arrays that belong to no layer."""
        if self.observations == "real":
            limits = SCALE_LIMITS | DRAW_LIMITS
            return {name: Parameter(("features",), default=none) for name, none in limits.items()}
        if self.within_frame:
            return dict.fromkeys(("inward", "outward"), Parameter(("features", "within")))
        return {}

    def parameters(self) -> dict[str, Parameter]:
        return {
            f"{name}.{part}": Parameter(axes, default=0.0 if part == "start" else None)
            for name, wiring in self.layers.items()
            for part, axes in wiring.axes(self.starts).items()
        } | self.others

    def values(self, arrays: Mapping[str, Any], constants: DataConstants) -> Values:
        """Arrays under the names of `parameters`, gathered into layers."""
        layers = {
            name: Layer(**{part: arrays[f"{name}.{part}"] for part in wiring.axes(self.starts)})
            for name, wiring in self.layers.items()
        }
        return {**layers, **{name: arrays[name] for name in self.others}, "constants": constants}

    def to_params(self, values: Values, schema: Schema) -> Params:
        """The weights for raw inputs in the user's units, with zero before the sequence."""
        arrays = {name: np.asarray(values[name], float) for name in self.others}
        for name in self.layers:
            parts = values[name]._asdict().items()
            arrays |= {f"{name}.{part}": np.array(array, float) for part, array in parts if array is not None}
        return self._converted(arrays, self._inputs(values["constants"], schema), schema.scaling)

    def from_params(self, params: Params, constants: DataConstants, schema: Schema) -> Values:
        inputs = {axis: scaling.inverse() for axis, scaling in self._inputs(constants, schema).items()}
        return self.values(self._converted(params, inputs, schema.scaling.inverse()), constants)

    def _inputs(self, constants: DataConstants, schema: Schema) -> dict[str, Scaling]:
        """How the raw value of each kind of input follows from what the layers see."""
        center = schema.scaling.undo(np.asarray(constants.center))
        frames = Scaling(center, schema.scaling.scale * constants.scale)
        binary = range(self.depth - 1 if self.rectified else 0, self.depth)
        return {"features": frames} | {
            f"hidden{level}": Scaling(np.array(constants.half if level in binary else 0, float), np.ones(()))
            for level in range(self.depth)
        }

    def _converted(self, arrays: Params, inputs: Mapping[str, Scaling], frames: Scaling) -> Params:
        """The same distribution, with each input x given as `inputs.undo(x)`, and each frame as `frames.undo`."""
        result = {name: np.array(array, float) for name, array in arrays.items()}
        for name, wiring in self.layers.items():
            for part in ("given", "own", "below"):
                if (axis := getattr(wiring, part)) is not None:
                    weights = result[f"{name}.{part}"] = result[f"{name}.{part}"] / inputs[axis].scale
                    shift = (weights * inputs[axis].center).sum(-1)
                    result[f"{name}.bias"] -= shift.reshape(len(shift), -1).sum(1)
                    if part != "given" and self.starts:
                        result[f"{name}.start"] += shift
        if self.observations == "real":
            for name in result.keys() & {f"emission.{part}" for part in Layer._fields}:
                result[name] = (result[name].T * frames.scale).T
            result["emission.bias"] += frames.center
            for name in ("log_scale.bias", *SCALE_LIMITS):
                result[name] += np.log(frames.scale)
            for name in DRAW_LIMITS:
                result[name] = frames.undo(result[name])
        return result
