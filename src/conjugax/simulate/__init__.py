"""Data with a known truth."""

from conjugax.simulate.arena import DepthRecording, depth_recording
from conjugax.simulate.balls import bouncing_balls
from conjugax.simulate.bodies import FilmedMouse, filmed_mice
from conjugax.simulate.depth import depth_video
from conjugax.simulate.dots import bouncing_dot, switching_dots
from conjugax.simulate.mice import mice
from conjugax.simulate.mouse import Mouse
from conjugax.simulate.pinwheel import pinwheel

__all__ = [
    "DepthRecording",
    "FilmedMouse",
    "Mouse",
    "bouncing_balls",
    "bouncing_dot",
    "depth_recording",
    "depth_video",
    "filmed_mice",
    "mice",
    "pinwheel",
    "switching_dots",
]
