"""One small case of every registered model, for the suite that all of them must pass."""

from typing import NamedTuple

import numpy as np

import conjugax as cx
from conjugax.inference.method import Method
from conjugax.models.base import AbstractModel

_LENGTHS = 40, 7, 1
_RANDOM, _FRAMES = np.random.default_rng(0), sum(_LENGTHS)
_STATES = np.arange(_FRAMES) // 6 % 2
_WAVES = np.sin(0.5 * np.arange(_FRAMES)[:, None] + np.arange(3))


def _ragged(array, gaps=False):
    parts = np.split(np.array(array), np.cumsum(_LENGTHS)[:-1])
    if gaps:
        parts[0].reshape(_LENGTHS[0], -1)[[3, 17], [0, -1]] = parts[0][10:12] = np.nan
    return parts


def _frames(array):
    return _ragged(np.float32(array), gaps=True)


REAL = _frames(10 + _WAVES + 4 * _STATES[:, None] + 0.3 * _RANDOM.normal(size=_WAVES.shape))
BITS = _frames(_RANDOM.random(_WAVES.shape) < 0.1 + 0.8 * _STATES[:, None])
COUNTS = _frames(_RANDOM.poisson(2 + 8 * np.eye(3)[_STATES]))
POINTS = _frames(
    [[3, 0], [0, 1], [-3, 0]] + _WAVES[..., None] / 2 + 0.1 * _RANDOM.normal(size=(_FRAMES, 3, 2))
)
INPUTS = {"inputs": _ragged(np.float32(_RANDOM.normal(size=(_FRAMES, 2))))}

_NETWORKS = {"encoder": cx.nets.MLP(4), "decoder": cx.nets.MLP(4)}
_BRIEF = {"iterations": 25, "holdout": 0.0}
_NO_STATES, _NO_TIME = ("states",), ("forecast",)
_NO_FRAMES = "predict", "forecast", "sample"


class Case(NamedTuple):
    """`lacks` names the queries that make no sense for the model, which must say so."""

    model: AbstractModel
    data: list = REAL
    covariates: dict | None = None
    lacks: tuple = ()
    method: Method = cx.EM(3)
    fixed: dict | None = None

    @property
    def known(self):
        return self.covariates or {}

    def fit(self):
        return cx.fit(self.model, self.data, method=self.method, seed=1, fixed=self.fixed, **self.known)


CASES = {
    "hmm": Case(cx.HMM(2)),
    "arhmm": Case(cx.ARHMM(2, lags=2, transition="sticky")),
    "hsmm": Case(cx.HSMM(2, emission="poisson", duration_cap=8), COUNTS),
    "iohmm": Case(cx.IOHMM(2), covariates=INPUTS),
    "glm-hmm": Case(cx.GLMHMM(2), BITS, INPUTS),
    "factorial-hmm": Case(cx.FactorialHMM(2, 2)),
    "lds": Case(cx.LDS(2), covariates=INPUTS, lacks=_NO_STATES),
    "slds": Case(cx.SLDS(2, 2)),
    "keypoint-slds": Case(cx.KeypointSLDS(2, 1, lags=1, sweeps=3), POINTS, method=cx.Gibbs(3, draws=0)),
    "gmm": Case(cx.GMM(2), lacks=_NO_TIME, method=cx.Gibbs(8, draws=4)),
    "mixture-of-experts": Case(cx.MixtureOfExperts(2, hidden=(3,)), covariates=INPUTS, lacks=_NO_TIME),
    "factor-analysis": Case(cx.FactorAnalysis(1), lacks=_NO_STATES + _NO_TIME, method=cx.MeanField(3)),
    "ppca": Case(cx.PPCA(1), lacks=_NO_STATES + _NO_TIME, method=cx.SVI(3)),
    "cca": Case(cx.CCA(1, split=1), lacks=_NO_STATES + _NO_TIME),
    "lda": Case(cx.LDA(2), COUNTS, lacks=_NO_TIME),
    # It has no law of the frames, and its potentials may read later ones.
    "crf": Case(
        cx.CRF(2),
        covariates={"labels": _ragged(_STATES)},
        lacks=(*_NO_FRAMES, "filter", "impute", "completions", "reconstruct"),
        method=cx.Backprop(**_BRIEF),
    ),
    "svae": Case(cx.SVAE(cx.HMM(2), 2, pretraining=0, **_NETWORKS), method=cx.NaturalGradient(**_BRIEF)),
    "vae": Case(cx.VAE(2, **_NETWORKS), lacks=_NO_STATES + _NO_TIME, method=cx.Backprop(**_BRIEF)),
    "flds": Case(
        cx.FLDS(2, observations="count", **_NETWORKS), COUNTS, None, _NO_STATES, cx.Backprop(**_BRIEF)
    ),
    "deep-markov": Case(
        cx.DeepMarkov(2, hidden=4, **_NETWORKS), lacks=_NO_STATES, method=cx.Backprop(**_BRIEF)
    ),
    "tsbn": Case(
        cx.TSBN((3, 2), 2, "real", middle="deterministic"),
        lacks=_NO_STATES,
        method=cx.StraightThrough(**_BRIEF),
    ),
    "hmsbn": Case(cx.HMSBN(3, observations="count"), COUNTS, lacks=_NO_STATES, method=cx.NVIL(**_BRIEF)),
}
