"""Each kind of syllable on video, against the truth or against the tracked pose. See docs/benchmarks/video.md.

python -m benchmarks.video_syllables DATA [rendered] [aside] [real] [networks]
"""

import argparse
import dataclasses
import functools
import itertools
import tempfile
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from scipy import ndimage

from benchmarks.cohorts import crops_of
from benchmarks.syllables import BEHAVIOURS, FPS, KEYPOINTS, LABEL_LAG, SET_ASIDE_MICE
from benchmarks.timing import print_header, print_machine, print_row
from benchmarks.video import VIDEO
from conjugax import behavior, simulate
from conjugax.behavior.features.footage import LEADING, footage, learn_footage
from conjugax.behavior.features.stretch import stretches_of
from conjugax.behavior.kinds.arhmm import Autoregressive
from conjugax.behavior.kinds.svae import Embedded
from conjugax.behavior.kinds.svae_start import footage_start
from conjugax.behavior.prepare.body import egocentric, rotate
from conjugax.errors import ConjugaxWarning
from conjugax.fitting import Fitted
from conjugax.io import read_poses
from conjugax.io.video.crops import Crops
from conjugax.io.video.frames import write_depth
from conjugax.models import ARHMM

FOLDS = 5
SUBTLE_LENGTH = 6  # from nose to anus, in its units


def filmed(depth=True, **settings):
    """The crops and the true syllables of a study of four mice."""
    mice = simulate.filmed_mice(**settings)
    crops = [
        Crops(
            name=f"mouse_{number}",
            pictures=mouse.pictures,
            present=np.ones(len(mouse.pictures), bool),
            centroid=mouse.centroid,
            heading=mouse.heading,
            scalars={"length": mouse.length, "width": mouse.width},
            fps=30,
            depth=depth,
        )
        for number, mouse in enumerate(mice)
    ]
    return crops, [mouse.syllables for mouse in mice]


def on_the_spot(**settings):
    """Pictures of an animal whose path and outline tell nothing."""
    videos, truth = simulate.depth_video(4, 1800, 24, **settings)
    return crops_of(videos), truth


def extracted(seeds, noise):
    """Whole frames of a bucket, with holes, a cable and a hand, as `extract` crops them."""
    crops = []
    truth = []
    for seed in seeds:
        recording = simulate.depth_recording(40, noise=noise, seed=seed)
        with tempfile.TemporaryDirectory() as folder:
            write_depth(Path(folder, "depth.dat"), recording.frames(), recording.fps)
            own = behavior.extract(
                Path(folder, "depth.dat"), Path(folder, f"{seed}.h5"), fps=30, preview=False
            )
            crops.append(Crops(**vars(own) | {"pictures": own.pictures[:], "source": None, "video": None}))
        truth.append(recording.syllables)
    return crops, truth


def embodied(recording, random):
    """Depth crops of a body of overlapping balls that follows a real mouse's spine, with noise."""
    points = ndimage.gaussian_filter1d(recording.positions, 1, axis=0)
    points[..., 2] -= np.quantile(points[..., 2], 0.02)
    nose, neck, anus, chest = points.transpose(1, 0, 2)[:4] / SUBTLE_LENGTH
    spine = [np.linspace(*ends, 4)[1:] for ends in itertools.pairwise([anus, chest, neck, nose])]
    balls = np.concatenate(spine).swapaxes(0, 1)
    radii = np.array([0.2, 0.22, 0.2, 0.18, 0.16, 0.14, 0.12, 0.1, 0.06]) * random.lognormal(0, 0.05, 9)
    centre = np.average(balls[..., :2], 1, radii**2)
    heading = np.arctan2(*(neck + nose - 2 * anus)[:, 1::-1].T)
    places = np.float32(rotate(balls[..., :2] - centre[:, None], -heading))
    axis = np.linspace(-0.8, 0.8, 32, dtype=np.float32)
    heights = np.zeros((len(points), 32, 32), np.float32)
    for (x, y), z, radius in zip(places.transpose(1, 2, 0), balls[..., 2].T, radii.tolist(), strict=True):
        dome = radius**2 - (axis - x[:, None, None]) ** 2 - (axis[:, None] - y[:, None, None]) ** 2
        np.maximum(heights, np.float32(z)[:, None, None] + np.sqrt(dome.clip(0)), out=heights, where=dome > 0)
    is_body = heights > 0
    heights += 0.02 * is_body * random.standard_normal(heights.shape, np.float32)
    return Crops(
        name=recording.name,
        pictures=(100 * heights).clip(0, 255).astype(np.uint8),
        present=np.ones(len(points), bool),
        centroid=20 * centre,
        heading=heading,
        scalars={"length": 1.0 + is_body.any(1).sum(1), "width": 1.0 + is_body.any(2).sum(1)},
        fps=FPS,
        depth=True,
    )


def real_motion(data, aside):
    """Three of SUBTLE's labelled mice as depth video, and the labels that people gave them."""
    crops = []
    truth = []
    for seed, path in enumerate(sorted((data / "pose/subtle/labels").glob("*.csv"))):
        if (path.stem in SET_ASIDE_MICE) == aside:
            (recording,) = read_poses(data / "pose/subtle/coords" / path.name, keypoints=KEYPOINTS)
            crops.append(embodied(recording, np.random.default_rng(seed)))
            codes = pd.Index(BEHAVIOURS).get_indexer(pd.read_csv(path).iloc[LABEL_LAG:, 1])
            frames = len(recording.positions)
            truth.append(np.pad(codes, (0, frames), constant_values=-1)[:frames])
    return crops, truth


# Each study, and its median bout in seconds. The kind's design was chosen on the first set alone.
RENDERED = {
    "Exploring": (functools.partial(filmed, seed=0), 0.4),
    "Exploring, harsh": (functools.partial(filmed, seed=1, variety=0.1, lighting=0.2, noise=0.12), 0.4),
    "Rhythmic": (functools.partial(filmed, repertoire="rhythmic", seed=2), 0.67),
    "Rhythmic, harsh": (
        functools.partial(filmed, repertoire="rhythmic", seed=3, variety=0.1, lighting=0.2, noise=0.12),
        0.67,
    ),
    "On the spot": (on_the_spot, 1.3),
}
ASIDE = {
    "Exploring, grey": (functools.partial(filmed, False, seed=10, lighting=0.3, noise=0.08), 0.4),
    "Exploring, clean": (functools.partial(filmed, seed=11, variety=0.02, lighting=0, noise=0.01), 0.4),
    "Rhythmic, unlike animals": (
        functools.partial(filmed, repertoire="rhythmic", seed=12, variety=0.15),
        0.67,
    ),
    "On the spot, noisy": (functools.partial(on_the_spot, noise=0.15, seed=13), 1.3),
    "Whole frames, extracted": (functools.partial(extracted, (14, 15, 16), 3), 0.67),
}


class WithMotion(Autoregressive):
    """The `arhmm` kind, given the measures of activity that the `svae` kind sees."""

    def learn_projection(self, stretches):
        own = learn_footage(stretches)
        first = len(own.deviations) - own.pictured
        pictured = super().learn_projection(stretches).matrix.shape[1]
        kept = np.r_[: first - min(LEADING, own.pictured), first : first + pictured]
        return dataclasses.replace(own, matrix=own.matrix[:, kept], deviations=np.ones(len(kept)))

    def observe(self, stretch, projection):
        return projection(footage(stretch, projection.norms))


class LinearStart(Embedded):
    """The `svae` kind's features and start, with no networks: an AR-HMM of the leading components."""

    def train(self, sequences, training, progress):
        prior, search = footage_start(sequences, training, progress)
        units = np.diag(search.fit["readout_weights"])
        blur = search.fit["readout_variances"][: len(units)]
        params = {
            "initial": search.fit["initial"],
            "transition": search.fit["transition"],
            "weights": (units[:, None] * search.fit["dynamics_weights"] / units)[:, None],
            "biases": search.fit["dynamics_biases"] * units,
            "covariances": search.fit["dynamics_covariance"] * np.outer(units, units) + np.diag(blur),
        }
        return dataclasses.replace(search, fit=Fitted.from_params(ARHMM(prior.num_states, 1), params))

    def latent_size(self, fitted):
        return fitted.schema.features

    def decode(self, fitted, sequences):
        return Autoregressive().decode(fitted, [each[:, : fitted.schema.features] for each in sequences])


RIVALS = {"linear-start": LinearStart, "with-motion": WithMotion}


def segmented(crops, kind, **settings):
    """A rival runs in the place of the `svae` kind."""
    with mock.patch("conjugax.behavior.kinds.svae.Embedded", RIVALS.get(kind, Embedded)):
        return behavior.segment(crops, kind="svae" if kind in RIVALS else kind, check=False, **settings)


def explained(syllables, values):
    """The share of the variance of standardised `values` that their syllable's mean in the other fifths explains."""
    values = (values - values.mean(0)) / values.std(0)
    members = np.eye(syllables.max() + 1)[syllables]
    errors = []
    for fold in np.array_split(np.arange(len(values)), FOLDS):
        others = np.delete(members, fold, 0)
        means = others.T @ np.delete(values, fold, 0) / np.maximum(others.sum(0), 1)[:, None]
        errors.append(values[fold] - members[fold] @ means)
    return 1 - np.mean(np.concatenate(errors) ** 2)


def tracked_truth(data):
    """What DeepLabCut's tracks of the open field say: the pose, its motion, and the syllables of two kinds."""
    tracks = data / "video/openfield/*.h5"
    runs = [
        behavior.segment(tracks, fps=30, kind=kind, num_states=8, check=False)
        for kind in ("kinematic", "arhmm")
    ]
    (track,) = runs[0].tracks.values()
    pose = egocentric(track.points, track.centre, track.heading).reshape(len(track.points), -1)
    travel = rotate(np.gradient(track.centre, axis=0), -track.heading)
    motion = np.column_stack([travel, np.gradient(track.heading)])
    return pose, motion, [syllables for run in runs for syllables in run.syllables.values()]


def against_tracks(syllables, truth):
    pose, motion, others = truth
    scores = [
        behavior.agreement(np.array_split(syllables, FOLDS), np.array_split(other, FOLDS))["accuracy"]
        for other in others
    ]
    return explained(syllables, pose), explained(syllables, motion), *scores


def against_truth(syllables, truth):
    scores = behavior.agreement(syllables, truth)
    return scores["accuracy"], scores["nmi"]


def compare(name, crops, score, options, **settings):
    """Prints a row for each kind: its mean scores over the seeds, and the CPU seconds of its last fit."""
    for kind in options.kinds:
        rows = []
        for seed in range(1 if kind in ("kinematic", "linear-start") else options.seeds):
            start = time.process_time()
            result = segmented(crops, kind, seed=seed, **settings)
            seconds = time.process_time() - start
            rows.append(score(list(result.syllables.values())))
        print_row(name, kind, *(f"{value:.2f}" for value in np.mean(rows, 0)), f"{seconds:.0f}")


def simulated(data, options, aside):
    studies = {"Real motion": (functools.partial(real_motion, data, aside), 0.4)}
    studies |= ASIDE if aside else RENDERED
    print_header("Study", "Kind", "Accuracy", "NMI", "CPU (s)")
    for name, (make, bout) in studies.items():
        crops, truth = make()
        score = functools.partial(against_truth, truth=truth)
        compare(name, crops, score, options, median_duration=bout, num_states=options.states)


def real(data, options):
    truth = tracked_truth(data)
    print_header("Video", "Kind", "Pose", "Motion", "Kinematic syllables", "AR-HMM syllables", "CPU (s)")
    with tempfile.TemporaryDirectory() as folder:
        crops = behavior.extract(data / VIDEO, Path(folder, "crops.h5"), preview=False)
        # The AR-HMM and the SVAE can afford 11 states on these 78 s, so no kind gets more.
        states = min(options.states, 11)
        compare(
            "Open field", crops, lambda found: against_tracks(found[0], truth), options, num_states=states
        )


def networks(data, options):
    """The share of a new animal's pictures that the latent misses, through a linear readout and through the decoder."""
    (new, *crops), _ = ASIDE["Exploring, clean"][0]()
    segmenter = behavior.segment(crops, num_states=options.states, check=False).segmenter
    (track,) = segmenter.apply(new).tracks.values()
    (stretch,) = stretches_of(track, segmenter.preparation.body, segmenter.clock, 1)
    observed = Embedded().observe(stretch, segmenter.projection)
    rebuilt = segmenter.fitted.reconstruct(observed, samples=1)
    pictures, decoded = (each[:, -segmenter.projection.pictured :] for each in (observed, rebuilt))
    missed = np.sum(pictures[:, LEADING:] ** 2), np.sum((pictures - decoded) ** 2)
    print_header("Linear", "Decoder")
    print_row(*(f"{each / np.sum(pictures**2):.3f}" for each in missed))


if __name__ == "__main__":
    parts = {
        "rendered": functools.partial(simulated, aside=False),
        "aside": functools.partial(simulated, aside=True),
        "real": real,
        "networks": networks,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds video/")
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"any of {', '.join(parts)}")
    parser.add_argument("--kinds", nargs="+", default=["svae", *RIVALS, "arhmm", "kinematic"])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--states", type=int, default=25)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConjugaxWarning)
    print_machine()
    for name in options.parts:
        parts[name](options.data, options)
        print()
