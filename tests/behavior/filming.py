"""Small grey videos of an egg-shaped animal with a tail, drawn from a known course."""

import h5py
import numpy as np

HEIGHT, WIDTH = 96, 128
PLACES = np.arange(WIDTH) + 1j * np.arange(HEIGHT)[:, None]


def lap(steps, radius=28):
    """The place and heading of an animal that runs round a circle, as far in each frame as `steps` says."""
    angles = 0.5 + np.cumsum(steps) / radius
    return 64 + 50j + radius * np.exp(1j * angles), angles + np.pi / 2


def animal(place, heading, taper=0.3):
    """How much of each pixel it covers. It is 24 pixels long and 10 wide, and `taper` narrows its front."""
    own = (PLACES - place) * np.exp(-1j * heading)
    along = own.real / 12
    body = np.clip(5 * (1 - np.hypot(along, own.imag / 5 / (1 - taper * np.clip(along, -1, 1)))) + 0.5, 0, 1)
    return np.maximum(body, 0.6 * np.clip(1.2 - np.abs(own.imag), 0, 1) * (np.abs(own.real + 20) < 9))


def film(covers, *, floor=200, coat=30, noise=3):
    """Float frames, of a floor that darkens towards its corners and has a wall along the top."""
    room = floor * (1 - 0.25 * np.abs((PLACES - 64 - 48j) / 80) ** 2) * np.where(PLACES.imag < 14, 0.75, 1)
    covers = np.asarray(covers)
    return room + covers * (coat - room) + np.random.default_rng(0).normal(0, noise, covers.shape)


def save(path, frames):
    with h5py.File(path, "w") as file:
        file["movie"] = np.clip(frames, 0, 255).astype(np.uint8)
    return path


def errors(crops, places, headings):
    """The centroid's error in pixels and the heading's in degrees, in the frames that have an animal."""
    turns = np.degrees(np.abs(np.angle(np.exp(1j * (crops.heading - headings)))))
    return np.abs(crops.centroid @ [1, 1j] - places)[crops.present], turns[crops.present]
