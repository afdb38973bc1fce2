"""Simulated labels for cohorts of animals, which differ from each other and from day to day."""

import numpy as np
import pandas as pd

from conjugax.io.video.crops import Crops

FPS = 30


def independent(**sizes):
    """The (animal, group) of each recording, for groups of these sizes."""
    return [(f"{group}{at}", group) for group, size in sizes.items() for at in range(size)]


def paired(animals, *groups):
    return [(f"m{at}", group) for at in range(animals) for group in groups]


def cohort(plan, seed, usage=None, duration=None, speed=None, syllables=20, bouts=600):
    """Labels and a table of groups, with a recording for each (animal, group) of `plan`.

    Each animal has its own tastes, tempo and speeds (deviation 0.3 in the logarithm), and each recording departs
    from them by half as much. `usage`, `duration` and `speed` give factors by group: for the odds of entering
    syllable 2, the length of syllable 3, and the speed in syllable 4.
    """
    rng = np.random.default_rng(seed)
    grammar = rng.normal(size=(syllables, syllables)) - np.linspace(0, 2, syllables)
    np.fill_diagonal(grammar, -np.inf)
    habits = {animal: rng.normal(0, 0.3, (3, syllables)) for animal, _ in plan}
    labels = {}
    for number, (animal, group) in enumerate(plan):
        taste, tempo, pace = np.exp(habits[animal] + rng.normal(0, 0.15, (3, syllables)))
        for trait, syllable, factors in ((taste, 2, usage), (tempo, 3, duration), (pace, 4, speed)):
            trait[syllable] *= (factors or {}).get(group, 1)
        labels[f"r{number:03}"] = _recording(np.exp(grammar) * taste, 11 * tempo, pace, bouts, rng)
    table = pd.DataFrame(plan, columns=["animal", "group"]).assign(recording=list(labels))
    return labels, table


def _recording(odds, lengths, speeds, bouts, rng):
    ladder = np.cumsum(odds / odds.sum(1, keepdims=True), axis=1)[:, :-1]
    path = [0]
    for draw in rng.random(bouts - 1):
        path.append(ladder[path[-1]].searchsorted(draw))
    syllable = np.repeat(path, 1 + rng.poisson(rng.gamma(3, lengths[path] / 3)))
    heading = np.cumsum(rng.normal(0, 0.05, len(syllable)))
    place = np.cumsum(speeds[syllable] * rng.gamma(4, 1 / 4, len(syllable)) * np.exp(1j * heading))
    frame = np.arange(len(syllable))
    columns = {"frame": frame, "syllable": syllable, "time": frame / FPS}
    return pd.DataFrame(columns | {"centroid_x": place.real, "centroid_y": place.imag, "heading": heading})


def crops_of(videos, depth=True):
    """Rendered pictures (T, H, W) as the crops of animals that creep along a line."""
    frames = len(videos[0])
    path, sizes = (
        np.arange(frames)[:, None] * [0.5, 0],
        {"length": np.full(frames, 20.0), "width": np.full(frames, 9.0)},
    )
    pictures = (np.uint8(np.clip(video, 0, 3) * 80) for video in videos)
    return [
        Crops(f"v{number}", each, np.ones(frames, bool), path, np.zeros(frames), sizes, 30, depth)
        for number, each in enumerate(pictures)
    ]
