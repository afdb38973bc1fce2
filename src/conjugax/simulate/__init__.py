"""Data with a known truth."""

from conjugax.simulate._arena import DepthRecording, depth_recording
from conjugax.simulate._balls import bouncing_balls
from conjugax.simulate._depth import depth_video
from conjugax.simulate._dots import bouncing_dot, switching_dots
from conjugax.simulate._mice import Mouse, mice
from conjugax.simulate._pinwheel import pinwheel

__all__ = [
    "DepthRecording",
    "Mouse",
    "bouncing_balls",
    "bouncing_dot",
    "depth_recording",
    "depth_video",
    "mice",
    "pinwheel",
    "switching_dots",
]
