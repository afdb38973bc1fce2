"""The layers that a structure has, and their weights under stable names and in the user's units."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from conjugax.data.schema import Scaling, Schema
from conjugax.models.base import Values
from conjugax.models.parameters import Parameter, Params
from conjugax.models.sbn.layer import Layer
from conjugax.models.sbn.network import Reading

# The limits of real observations, each with a value that is as good as none and that float32 can work with.
SCALE_LIMITS = {"log_scale.lowest": -40.0, "log_scale.highest": 40.0}
DRAW_LIMITS = {"draws.lowest": -1e20, "draws.highest": 1e20}


class Wiring(NamedTuple):
    """The axes of a layer's output and of its inputs: `features`, `within`, or `hidden0`, `hidden1` and so on."""

    out: str
    given: str | None
    own: str | None
    below: str | None

    def axes(self, starts: bool) -> dict[str, tuple[str, ...]]:
        """Of each of the `Layer`'s arrays."""
        lagged = {
            name: (self.out, "lags", axis) for name in ("own", "below") if (axis := getattr(self, name))
        }
        parts = {"bias": (self.out,), **({"start": (self.out, "lags")} if starts and lagged else {})}
        return parts | ({"given": (self.out, self.given)} if self.given else {}) | lagged


class Structure(NamedTuple):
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
        return dict.fromkeys(("inward", "outward") * self.within_frame, Parameter(("features", "within")))

    def parameters(self) -> dict[str, Parameter]:
        return {
            f"{name}.{part}": Parameter(axes, default=0.0 if part == "start" else None)
            for name, wiring in self.layers.items()
            for part, axes in wiring.axes(self.starts).items()
        } | self.others

    def values(self, arrays: Mapping[str, Any], reading: Reading) -> Values:
        """Arrays under the names of `parameters`, gathered into layers."""
        layers = {
            name: Layer(**{part: arrays[f"{name}.{part}"] for part in wiring.axes(self.starts)})
            for name, wiring in self.layers.items()
        }
        return {**layers, **{name: arrays[name] for name in self.others}, "reading": reading}

    def to_params(self, values: Values, schema: Schema) -> Params:
        """The weights for raw inputs in the user's units, with zero before the sequence."""
        arrays = {name: np.asarray(values[name], float) for name in self.others}
        for name in self.layers:
            parts = values[name]._asdict().items()
            arrays |= {
                f"{name}.{part}": np.asarray(array, float) for part, array in parts if array is not None
            }
        return self._converted(arrays, self._inputs(values["reading"], schema), schema.scaling)

    def from_params(self, params: Params, reading: Reading, schema: Schema) -> Values:
        inputs = {axis: scaling.inverse() for axis, scaling in self._inputs(reading, schema).items()}
        return self.values(self._converted(params, inputs, schema.scaling.inverse()), reading)

    def _inputs(self, reading: Reading, schema: Schema) -> dict[str, Scaling]:
        """How the raw value of each kind of input follows from what the layers see."""
        frames = Scaling(
            schema.scaling.undo(np.asarray(reading.center)), schema.scaling.scale * reading.scale
        )
        binary = range(self.depth - 1 if self.rectified else 0, self.depth)
        return {"features": frames} | {
            f"hidden{level}": Scaling(np.array(reading.half * (level in binary), float), np.ones(()))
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
