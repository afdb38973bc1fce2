"""The problems on which structured VAEs are scored, each with its cheap rivals. See docs/benchmarks/svae.md.

A problem is a function of a seed and of the folder of real data. The seed sets simulated data, and leaves their
shape as it is. Those in `SET_ASIDE` are for a final table: choose no setting by them.
"""

import csv
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.io
from sklearn import cluster, datasets, mixture
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

import conjugax as cx
from conjugax import experimental as ex
from conjugax.families import Dirichlet
from conjugax.simulate.dots import bouts

RAND = "Adjusted Rand index"
NATS = "Nats a frame"


class Problem(NamedTuple):
    """Scores are by name. The first is the one to compare, and is better when higher."""

    model: cx.SVAE
    data: Any
    score: Callable[[cx.Fitted], dict[str, float]]
    rivals: dict[str, Callable[[], dict[str, float]]]
    validation: Any = None


# Clusters


def clustering(points, truth, model, seed):
    """The rivals are told the true number of clusters, which the SVAE is not."""
    count = len(np.unique(truth))

    def score(labels):
        return {RAND: adjusted_rand_score(truth, labels), "States": len(np.unique(labels))}

    def spectral():
        method = cluster.SpectralClustering(count, affinity="nearest_neighbors", random_state=seed)
        return score(method.fit_predict(points))

    def gaussians():
        components = PCA(min(model.latent_dim, points.shape[1]), random_state=seed).fit_transform(points)
        return score(mixture.GaussianMixture(count, n_init=3, random_state=seed).fit_predict(components))

    rivals = {"spectral clustering": spectral, "PCA and a mixture": gaussians}
    return Problem(model, points, lambda fitted: score(fitted.states(points)), rivals)


def moons(seed, folder):
    points, truth = datasets.make_moons(500, noise=0.08, random_state=seed)
    return clustering(points, truth, cx.SVAE(cx.GMM(10), 2), seed)


def twisted_pinwheel(seed, folder):
    points, truth = cx.simulate.pinwheel(twist=0.5, seed=seed)
    return clustering(points, truth, cx.SVAE(cx.GMM(10), 2), seed)


def spirals(seed, folder):
    """Three arms that each make most of a turn."""
    random = np.random.default_rng(seed)
    truth = np.arange(500) % 3
    along = np.sqrt(random.uniform(0.05, 1, len(truth)))
    places = along * np.exp(2j * np.pi * (along + truth / 3))
    points = np.column_stack([places.real, places.imag]) + random.normal(0, 0.03, (len(truth), 2))
    return clustering(points, truth, cx.SVAE(cx.GMM(10), 2), seed)


def digits(seed, folder):
    return clustering(*datasets.load_digits(return_X_y=True), cx.SVAE(cx.GMM(10), 10), seed)


def letters(seed, folder):
    """The first 180 handwritten examples of each of the ten commonest letters, as 128 bits."""
    file = np.load(folder / "tagging" / "ocr_letters.npz")
    labels = file["labels"]
    commonest = np.argsort(-np.bincount(labels), kind="stable")[:10]
    chosen = np.sort(np.concatenate([np.flatnonzero(labels == letter)[:180] for letter in commonest]))
    model = cx.SVAE(cx.GMM(10), 10, observations="binary")
    return clustering(file["pixels"][chosen].astype(float), labels[chosen], model, seed)


# States in sequences


def principal_components(sequences, size):
    pca = PCA(size, whiten=True, random_state=0).fit(np.concatenate(sequences))
    return [pca.transform(sequence) for sequence in sequences]


def segmentation(sequences, truth, prior, seed, groups=(slice(None),)):
    """The rivals have as many states and dimensions as the prior. The score is the mean over groups of sequences."""

    def score(paths):
        scores = [
            adjusted_rand_score(np.concatenate(truth[part]), np.concatenate(paths[part])) for part in groups
        ]
        return {RAND: np.mean(scores), "States": len(np.unique(np.concatenate(paths)))}

    def linear(model):
        components = principal_components(sequences, prior.latent_dim)
        return score(cx.fit(model, components, seed=seed).states(components))

    models = {
        "PCA and an HMM": cx.HMM(prior.num_states, transition="sticky"),
        "PCA and an AR-HMM": cx.ARHMM(prior.num_states, transition="sticky"),
        "PCA and an AR-HMM of 3 lags": cx.ARHMM(prior.num_states, 3, transition="sticky"),
    }
    rivals = {name: functools.partial(linear, model) for name, model in models.items()}
    return Problem(cx.SVAE(prior), sequences, lambda fitted: score(fitted.states(sequences)), rivals)


def through_network(latents, random, columns=20, noise=0.1):
    """The latents, of about unit variance, as a random network of two tanh layers shows them."""
    frames = latents
    for width in (32, 32):
        weights = random.normal(0, 1 / np.sqrt(frames.shape[-1]), (frames.shape[-1], width))
        frames = np.tanh(frames @ weights + random.normal(0, 0.5, width))
    frames = frames @ random.standard_normal((frames.shape[-1], columns))
    return list(frames / frames.std((0, 1)) + random.normal(0, noise, frames.shape))


def warped_slds(seed, folder, num_states=3):
    """A point in the plane turns one way, turns the other way, or drifts. Two dimensions would suffice."""
    random = np.random.default_rng(seed)
    truth = np.array([bouts(400, 3, 50, random) for _ in range(8)])
    turns = 0.99 * np.exp(1j * np.array([0.35, -0.35, 0.0]))
    places = random.standard_normal((*truth.shape, 2)) @ [1, 1j]
    for frame in range(1, truth.shape[1]):
        places[:, frame] = turns[truth[:, frame]] * places[:, frame - 1] + 0.15 * places[:, frame]
    latents = np.stack([places.real, places.imag], -1)
    return segmentation(through_network(latents / latents.std(), random), truth, cx.SLDS(num_states, 4), seed)


def spare_states(seed, folder):
    return warped_slds(seed, folder, num_states=6)


def switching_dots(seed, folder):
    return segmentation(*cx.simulate.switching_dots(8, 400, seed=seed), cx.SLDS(2, 5), seed)


class TwoLevels(ex.AbstractEnergyModel):
    """A slow chain of 2 states chooses the transitions and the means of a fast chain of 3."""

    def energy(self, schema):
        blocks = {
            "initial": ex.Global(Dirichlet.from_standard(np.ones(2))),
            "transition": ex.Global(Dirichlet.from_standard(1 + 50 * np.eye(2))),
            "moves": ex.Global(Dirichlet.from_standard(np.ones((2, 3, 3)))),
            "emission": ex.Optimized((np.zeros((2, 3, schema.features)), np.zeros(schema.features))),
            "slow": ex.MarkovStates(2),
            "fast": ex.MarkovStates(3, varying=True),
        }
        factors = [
            ex.InitialState(blocks=("slow", "initial")),
            ex.Transitions(blocks=("slow", "transition")),
            ex.Factor(self.steps, ["slow", "fast", "moves"]),
            ex.Factor(self.frames, ["slow", "fast", "emission"]),
        ]
        return ex.Energy(blocks, factors)

    def steps(self, batch, slow, fast, moves):
        terms = jnp.einsum("bts,btij,sij->bt", slow.states[:, 1:], fast.transitions, moves[0])
        return jnp.pad(terms, ((0, 0), (1, 0)), constant_values=-np.log(3))

    def frames(self, batch, slow, fast, emission):
        means, log_deviations = emission
        errors = (batch.values[:, :, None, None] - means) * jnp.exp(-log_deviations)
        terms = -(errors**2) / 2 - log_deviations - np.log(2 * np.pi) / 2
        return jnp.einsum("bts,btf,btsfd,btd->bt", slow.states, fast.states, terms, 1.0 * batch.observed)


def two_levels(seed, folder):
    random = np.random.default_rng(seed)
    slow, fast = (np.array([bouts(400, *chain, random) for _ in range(8)]) for chain in ((2, 80), (3, 8)))
    places = 1.3 * np.exp(2j * np.pi * (3 * slow + fast) / 6)
    latents = np.stack([places.real, places.imag], -1) + random.normal(0, 0.3, (*slow.shape, 2))
    sequences = through_network(latents, random)

    def score(fitted, data=sequences):
        upper, lower = (np.concatenate(fitted.states(data, block=name)) for name in ("slow", "fast"))
        found = 3 * upper + lower
        return {RAND: adjusted_rand_score((3 * slow + fast).ravel(), found), "States": len(np.unique(found))}

    def linear():
        components = principal_components(sequences, 2)
        return score(cx.fit(TwoLevels(), components, seed=seed), components)

    return Problem(cx.SVAE(TwoLevels(), 2), sequences, score, {"PCA and the same model": linear})


def mocap6(seed, folder):
    recordings = scipy.io.loadmat(folder / "mocap" / "mocap6.mat", simplify_cells=True)["DataBySeq"]
    sequences = [np.asarray(each["X"], float) for each in recordings]
    return segmentation(sequences, [each["TrueZ"] for each in recordings], cx.SLDS(12, 6), seed)


def cmu86(seed, folder):
    """At 15 frames a second. One model is fitted to all five trials, but each numbers its actions in its own way."""
    folder = folder / "mocap" / "cmu86"
    with (folder / "labels.csv").open() as file:
        rows = list(csv.DictReader(file))
    sequences, truth = [], []
    for path in sorted(folder.glob("*.4d")):
        own = [row for row in rows if row["file"] == path.name]
        lengths = [int(row["stop"]) - int(row["start"]) for row in own]
        truth.append(np.repeat([int(row["label"]) for row in own], lengths)[::8])
        sequences.append(np.loadtxt(path)[: sum(lengths) : 8])
    trials = [slice(trial, trial + 1) for trial in range(len(truth))]
    return segmentation(sequences, truth, cx.SLDS(12, 4), seed, trials)


# Held-out likelihood


def density(model, rivals, splits, seed, score):
    training, validation = splits

    def linear(rival):
        return score(cx.fit(rival, training, validation=validation, seed=seed))

    rivals = {name: functools.partial(linear, rival) for name, rival in rivals.items()}
    return Problem(model, training, score, rivals, validation)


def motion(training, validation, test, gap, seed):
    """The frames of the gap are filled in, or forecast from those before. Errors are in the columns' deviations."""
    hidden = test.copy()
    hidden[:, gap] = np.nan

    def error(guess):
        return np.sqrt(np.mean(((guess - test[:, gap]) / training.std((0, 1))) ** 2))

    def score(fitted):
        scores = {
            NATS: fitted.log_likelihood(list(test)).per_frame,
            "Gap": error(np.array(fitted.impute(list(hidden)))[:, gap]),
        }
        if not fitted.model.needs.independent:
            ahead = fitted.forecast(list(test[:, : gap.start]), gap.stop - gap.start, draws=100)
            scores["Forecast"] = error(np.array([each.mean for each in ahead]))
        return scores

    return density(cx.SVAE(cx.LDS(10)), {"LDS": cx.LDS(10)}, (list(training), list(validation)), seed, score)


def cmu35(seed, folder):
    file = np.load(folder / "mocap" / "cmu35" / "mocap35.npz")
    return motion(file["train"], file["validation"], file["test"], slice(125, 175), seed)


def mit(seed, folder):
    """The sequences of full length, of which every seventh in the training set is for validation."""
    file = scipy.io.loadmat(folder / "mocap" / "mit" / "mit_mocap.mat", simplify_cells=True)
    training, test = (
        np.array([each for each in file[part] if len(each) == 100], float)
        for part in ("train_data", "test_data")
    )
    held = np.arange(len(training)) % 7 == 3
    return motion(training[~held], training[held], test, slice(50, 75), seed)


def spikes(seed, folder):
    """The blocks are those of `benchmarks.real_data`."""
    counts = np.load(folder / "series" / "spikes_linear_track.npz")["counts"].astype(int)
    blocks = counts.reshape(24, -1, counts.shape[1])
    turn = np.arange(len(blocks)) % 6
    splits = list(blocks[(turn != 2) & (turn != 5)]), list(blocks[turn == 2])

    def score(fitted):
        return {NATS: fitted.log_likelihood(list(blocks[turn == 5])).per_frame}

    rivals = {
        "Poisson HMM of 40 states": cx.HMM(40, emission="poisson"),
        "Poisson LDS": cx.LDS(8, observations="count"),
    }
    return density(cx.SVAE(cx.SLDS(4, 8), observations="count"), rivals, splits, seed, score)


# Problems with published bounds, which are of the training data


def training_bound(fitted):
    return fitted.history[-200:].mean()


def pinwheel(seed, folder):
    points, truth = cx.simulate.pinwheel(seed=seed)
    problem = clustering(points, truth, cx.SVAE(cx.GMM(15), 2), seed)

    def score(fitted):
        return problem.score(fitted) | {"Bound, nats a point": training_bound(fitted) / len(points)}

    return problem._replace(score=score)


def bouncing_dot(seed, folder):
    """New videos are forecast from their first 25 frames. The score is of the frames from 41 to 50 ahead."""
    videos = cx.simulate.bouncing_dot(seed=seed)
    clean, new = (
        np.array(cx.simulate.bouncing_dot(32, 75, noise=noise, seed=seed + 100)) for noise in (0, 0.06)
    )

    def forecast(fitted):
        ahead = np.array([each.mean for each in fitted.forecast(list(new[:, :25]), 50, draws=100)])
        return {"Share of variance forecast": 1 - np.var(ahead[:, 40:] - clean[:, 65:]) / clean.var()}

    def score(fitted):
        return forecast(fitted) | {"Bound, nats a sequence": training_bound(fitted) / len(videos)}

    return density(cx.SVAE(cx.LDS(4)), {"LDS": cx.LDS(4)}, (videos, None), seed, forecast)._replace(
        score=score
    )


def by_name(*problems):
    return {problem.__name__.replace("_", "-"): problem for problem in problems}


DEVELOPMENT = by_name(
    moons, twisted_pinwheel, warped_slds, spare_states, switching_dots, two_levels, digits, cmu35, spikes
)
SET_ASIDE = by_name(spirals, letters, mocap6, cmu86, mit)
PUBLISHED = by_name(pinwheel, bouncing_dot)
GROUPS = {"development": DEVELOPMENT, "set-aside": SET_ASIDE, "published": PUBLISHED}
PROBLEMS = DEVELOPMENT | SET_ASIDE | PUBLISHED
