"""Every family beside its SciPy counterpart. Parameters come in batches of two."""

import dataclasses
from collections.abc import Callable
from types import SimpleNamespace

import jax
import numpy as np
from scipy import linalg, stats
from scipy.optimize import minimize_scalar, root
from scipy.special import digamma

from conjugax import families


def member(tree, index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


def assert_close(actual, desired, rtol=1e-9, atol=1e-10):
    jax.tree.map(
        lambda a, d: np.testing.assert_allclose(a, d, rtol=rtol, atol=atol, equal_nan=False), actual, desired
    )


def pair(*parameters):
    return tuple(np.array(values, float) for values in parameters)


@dataclasses.dataclass(frozen=True)
class Case:
    family: type
    usual: tuple
    extreme: tuple
    invalid: list  # (position, value): one bad argument of from_standard each
    outside: list  # values outside the support
    standard: Callable  # the family's own view of the arguments of from_standard
    reference: Callable  # one member's parameters to an object with log_prob, entropy and mean
    fit: Callable  # observations to the maximum-likelihood parameters
    continuous: bool = True


def peer(distribution, **overrides):
    log_prob = getattr(distribution, "logpdf", None) or distribution.logpmf
    mean = distribution.mean() if callable(distribution.mean) else distribution.mean
    return SimpleNamespace(
        **{"log_prob": log_prob, "entropy": distribution.entropy(), "mean": mean} | overrides
    )


def dirichlet(concentration):
    return peer(law := stats.dirichlet(concentration), log_prob=lambda x: law.logpdf(x.T))


def wishart(scale, dof):
    return peer(law := stats.wishart(dof, scale), log_prob=lambda x: law.logpdf(np.moveaxis(x, 0, -1)))


def mniw(mean, column_precision, scatter, dof):
    """A matrix normal times an inverse Wishart, which is a density over dW dΣ."""
    (n, p), columns, noise = (
        mean.shape,
        np.linalg.inv(column_precision),
        stats.wishart(dof, linalg.inv(scatter)),
    )

    def log_prob(x):
        return np.array(
            [
                stats.matrix_normal.logpdf(weights, mean, covariance, columns)
                + stats.invwishart.logpdf(covariance, dof, scatter)
                for weights, covariance in zip(x[0], np.linalg.inv(x[1]), strict=True)
            ]
        )

    # H[Λ] + H[W | Λ], and the Jacobian det(Λ)^−(n+1) of Λ ↦ Σ; det(ΛS) is a product of chi-squares.
    mean_log_det = sum(stats.chi2(dof - i).expect(np.log) for i in range(n)) - np.log(linalg.det(scatter))
    conditional = stats.matrix_normal(mean, np.eye(n), columns).entropy() - p / 2 * mean_log_det
    entropy = noise.entropy() - (n + 1) * mean_log_det + conditional
    return SimpleNamespace(log_prob=log_prob, entropy=entropy, mean=(mean, noise.mean()))


def niw(mean, mean_precision, scatter, dof):
    matrix = mniw(mean[:, None], np.array([[mean_precision]]), scatter, dof)
    return SimpleNamespace(
        log_prob=lambda x: matrix.log_prob((x[0][..., None], x[1])),
        entropy=matrix.entropy,
        mean=(mean, matrix.mean[1]),
    )


def fit_dirichlet(x):
    mean_log = np.log(x).mean(0)
    found = root(lambda u: digamma(np.exp(u)) - digamma(np.exp(u).sum()) - mean_log, np.log(5 * x.mean(0)))
    return (np.exp(found.x),)


def fit_wishart(x):
    mean, size = x.mean(0), x.shape[-1]
    dof = minimize_scalar(
        lambda dof: -wishart(mean / dof, dof).log_prob(x).sum(),
        bounds=(size - 1, 100),
        options={"xatol": 1e-7},
    ).x
    return mean / dof, dof


def fit_mniw(x):
    """Generalised least squares for the weights, and a Wishart fit for the precision."""
    weights, precision = x
    scale, dof = fit_wishart(precision)
    mean = np.linalg.solve(precision.sum(0), (precision @ weights).sum(0))
    spread = ((weights - mean).mT @ precision @ (weights - mean)).mean(0)
    return mean, len(mean) * linalg.inv(spread), linalg.inv(scale), dof


def fit_niw(x):
    mean, column_precision, scatter, dof = fit_mniw((x[0][..., None], x[1]))
    return mean[:, 0], column_precision[0, 0], scatter, dof


def fit_gamma(x):
    concentration, _, scale = stats.gamma.fit(x, floc=0)
    return concentration, 1 / scale


def fit_von_mises(x):
    concentration, location, _ = stats.vonmises.fit(x, fscale=1)
    return location, concentration


TWO = np.array([[[2.0, 0.6], [0.6, 1.0]], [[1.5, -0.4], [-0.4, 0.7]]])
THREE = np.array(
    [[[2, 0.5, 0.1], [0.5, 1, -0.3], [0.1, -0.3, 3]], [[1, -0.2, 0.1], [-0.2, 2, 0.7], [0.1, 0.7, 1]]]
)
WEIGHTS = np.array([[[1, -0.5, 0.2], [0.3, 0.8, -1]], [[0.5, 0.1, 0.4], [-0.2, 1, -0.6]]])
SCALES = np.array([1e-8, 1e8])[:, None, None]
INDEFINITE = np.array([[1.0, 2.0], [2.0, 1.0]])
LOPSIDED = np.array([[1.0, 0.0], [0.5, 1.0]])
SIMPLEX = [[0.2, 0.5, 0.3], [0.45, 0.15, 0.4]]
EDGES = [[1e-30, 0.25, 0.75], [0, 1, 0]]

CASES = [
    Case(
        families.Bernoulli,
        usual=pair([0.3, 0.8]),
        extreme=pair([1e-30, 1 - 1e-9]),
        invalid=[(0, -0.1), (0, 1.1)],
        outside=[-1, 2, 0.5],
        standard=lambda d: (d.probability,),
        reference=lambda p: peer(stats.bernoulli(p)),
        fit=lambda x: (x.mean(),),
        continuous=False,
    ),
    Case(
        families.Categorical,
        usual=pair(SIMPLEX),
        extreme=pair(EDGES),
        invalid=[(0, [0.5, -0.1, 0.6]), (0, [0, 0, 0]), (0, [-1, -1, -1])],
        outside=[-1, 3, 0.5],
        standard=lambda d: (d.probabilities,),
        reference=lambda p: peer(stats.rv_discrete(values=(range(3), p))),
        fit=lambda x: (np.bincount(x) / len(x),),
        continuous=False,
    ),
    Case(
        families.Multinomial,
        usual=pair([7, 7], SIMPLEX),
        extreme=pair([1, 1e6], EDGES),
        invalid=[(0, -1), (0, 2.5), (1, [0.5, -0.1, 0.6])],
        outside=[[1, 2, 3], [-1, 4, 4], [0.5, 0.5, 6]],
        standard=lambda d: (d.trials, d.probabilities),
        reference=lambda n, p: peer(stats.multinomial(int(n), p)),
        fit=lambda x: (7, x.mean(0) / 7),
        continuous=False,
    ),
    Case(
        families.Poisson,
        usual=pair([2.5, 14.2]),
        extreme=pair([1e-30, 1e6]),
        invalid=[(0, -1), (0, np.inf)],
        outside=[-1, 1.5, np.inf],
        standard=lambda d: (d.rate,),
        reference=lambda rate: peer(stats.poisson(rate)),
        fit=lambda x: (x.mean(),),
        continuous=False,
    ),
    Case(
        families.Gaussian,
        usual=pair([[1, -2], [0.5, 0.3]], TWO),
        extreme=pair([[1e-3, -1e-2], [1e5, 3e4]], TWO * SCALES),
        invalid=[(0, np.inf), (1, INDEFINITE), (1, LOPSIDED)],
        outside=[[np.inf, 0]],
        standard=lambda d: (d.mean(), d.covariance),
        reference=lambda mean, covariance: peer(stats.multivariate_normal(mean, covariance)),
        fit=stats.multivariate_normal.fit,
    ),
    Case(
        families.DiagonalGaussian,
        usual=pair([[1, -2], [0.5, 0.3]], [[2, 0.5], [1, 3]]),
        extreme=pair([[1e-5, 1e5], [100, -100]], [[1e-12, 1e12], [1e-2, 1]]),
        invalid=[(0, np.inf), (1, [1, 0]), (1, [-1, -1])],
        outside=[[np.inf, 0]],
        standard=lambda d: (d.mean(), d.variance),
        reference=lambda mean, variance: peer(stats.multivariate_normal(mean, np.diag(variance))),
        fit=lambda x: (x.mean(0), x.var(0)),
    ),
    Case(
        families.Gamma,
        usual=pair([2.5, 6], [0.7, 3]),
        extreme=pair([1e-4, 1e6], [1e8, 1e-8]),
        invalid=[(0, -0.5), (0, 0), (1, 0), (1, -1)],
        outside=[-1, np.inf],
        standard=lambda d: (d.concentration, d.rate),
        reference=lambda a, b: peer(stats.gamma(a, scale=1 / b)),
        fit=fit_gamma,
    ),
    Case(
        families.InverseGamma,
        usual=pair([2.5, 6], [0.7, 3]),
        extreme=pair([1e-4, 1e6], [1e8, 1e-8]),
        invalid=[(0, -0.5), (0, 0), (1, 0), (1, -1)],
        outside=[-1, 0],
        standard=lambda d: (d.concentration, d.scale),
        reference=lambda a, b: peer(stats.invgamma(a, scale=b)),
        fit=lambda x: fit_gamma(1 / x),
    ),
    Case(
        families.Beta,
        usual=pair([2, 5], [3.5, 1.5]),
        extreme=pair([1e-4, 1e5], [1e-3, 3]),
        invalid=[(0, -0.5), (1, 0)],
        outside=[-0.1, 1.1],
        standard=lambda d: (d.alpha, d.beta),
        reference=lambda a, b: peer(stats.beta(a, b)),
        fit=lambda x: stats.beta.fit(x, floc=0, fscale=1)[:2],
    ),
    Case(
        families.Dirichlet,
        usual=pair([[2, 3.5, 1.5], [5, 1.2, 4]]),
        extreme=pair([[1e-4, 1e-3, 50], [1e6, 2e6, 0.5]]),
        invalid=[(0, [1, -0.5, 1]), (0, [1, 0, 1])],
        outside=[[0.5, 0.6, -0.1], [0.3, 0.3, 0.3]],
        standard=lambda d: (d.concentration,),
        reference=dirichlet,
        fit=fit_dirichlet,
    ),
    Case(
        families.VonMises,
        usual=pair([3, -1], [0.8, 30]),
        extreme=pair([1, -2], [1e-8, 1e5]),
        invalid=[(0, np.inf), (1, -1)],
        outside=[np.inf],
        standard=lambda d: (d.location, d.concentration),
        reference=lambda location, concentration: peer(stats.vonmises(concentration, location)),
        fit=fit_von_mises,
    ),
    Case(
        families.Wishart,
        usual=pair(TWO, [4.5, 9]),
        extreme=pair(TWO * SCALES, [1.001, 1e6]),
        invalid=[(0, INDEFINITE), (0, LOPSIDED), (1, 1), (1, 0.5)],
        outside=[INDEFINITE, LOPSIDED],
        standard=lambda d: (d.scale, d.dof),
        reference=wishart,
        fit=fit_wishart,
    ),
    Case(
        families.NIW,
        usual=pair([[1, -2], [0.5, 0.3]], [0.7, 3], TWO, [6.5, 9]),
        extreme=pair([[1e-3, -1e-2], [1e2, 30]], [1e-6, 1e6], TWO * SCALES, [1.001, 1e6]),
        invalid=[(1, 0), (1, -1), (2, INDEFINITE), (2, LOPSIDED), (3, 0.5)],
        outside=[(np.zeros(2), INDEFINITE), (np.array([np.inf, 0]), np.eye(2))],
        standard=lambda d: (d.location, d.mean_precision, d.scatter, d.dof),
        reference=niw,
        fit=fit_niw,
    ),
    Case(
        families.MNIW,
        usual=pair(WEIGHTS, THREE, TWO, [6.5, 9]),
        extreme=pair(WEIGHTS, THREE * SCALES, TWO * SCALES, [1.001, 1e6]),
        invalid=[(1, -np.eye(3)), (1, np.tri(3)), (2, INDEFINITE), (2, LOPSIDED), (3, 0.5)],
        outside=[(np.zeros((2, 3)), INDEFINITE), (np.full((2, 3), np.inf), np.eye(2))],
        standard=lambda d: (d.location, d.column_precision, d.scatter, d.dof),
        reference=mniw,
        fit=fit_mniw,
    ),
]
