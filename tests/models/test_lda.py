import functools

import jax
import numpy as np
import pytest
import scipy.integrate
import scipy.sparse
import scipy.stats
from scipy.optimize import linear_sum_assignment
from scipy.special import digamma, gammaln
from sklearn.decomposition import LatentDirichletAllocation

import conjugax as cx
from conjugax.data.prepare import for_training
from conjugax.energy.belief import Belief
from conjugax.energy.terms import AbstractFactor
from conjugax.errors import DataError, ModelError
from conjugax.inference.conjugate.sweep import evaluate, sweep
from conjugax.models.topics.admixture import Admixture
from conjugax.models.topics.lda import LDA
from conjugax.models.topics.start import topic_counts
from tests.compiling import quick_jit
from tests.manual import pages

K, WORDS = 4, 60


def simulate(topics, concentration, documents, rng):
    proportions = rng.dirichlet(np.full(len(topics), concentration), documents)
    return rng.multinomial(rng.integers(40, 120, documents), proportions @ topics), proportions


def matched(found, true):
    """Which found topic is each true one, and the largest total variation distance between such a pair."""
    distances = np.abs(true[:, None] - found).sum(-1) / 2
    rows, order = linear_sum_assignment(distances)
    return order, distances[rows, order].max()


def log_coefficients(counts):
    return np.sum(gammaln(counts.sum(1) + 1) - gammaln(counts + 1).sum(1))


@pytest.fixture(scope="module")
def corpus():
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(WORDS, 0.1), K)
    return *simulate(topics, 0.25, 200, rng), topics


@pytest.fixture(scope="module")
def fitted(corpus):
    return cx.fit(LDA(K), scipy.sparse.csr_array(corpus[0]))


def test_recovers_topics_and_proportions(corpus, fitted):
    counts, proportions, topics = corpus
    order, distance = matched(fitted.params["topics"], topics)
    assert distance < 0.06
    oracle = cx.Fitted.from_params(LDA(K), {"topics": topics}).posterior(counts).probabilities
    error = np.abs(fitted.posterior(counts).probabilities[:, order] - proportions).mean()
    assert error < 1.05 * np.abs(oracle - proportions).mean() < np.abs(1 / K - proportions).mean() / 5
    assert np.mean(fitted.states(counts) == order[proportions.argmax(1)]) > 0.9
    assert fitted.converged
    assert np.diff(fitted.history).min() > 0


@pytest.mark.parametrize("seed", range(4))
def test_start_separates_bars_that_share_every_word(seed):
    rng = np.random.default_rng(seed)
    bars = np.vstack([np.kron(np.eye(4), np.ones(4)), np.kron(np.ones(4), np.eye(4))]) / 4
    data = for_training(LDA(8).needs, simulate(bars, 0.4, 500, rng)[0], {})
    counts = topic_counts(data, 8, rng)
    assert matched(counts / counts.sum(1, keepdims=True), bars)[1] < 0.1


def test_bound_is_scikit_learns_and_no_worse_than_its_fit(corpus, fitted, x64):
    counts = corpus[0]
    peer = LatentDirichletAllocation(K, max_iter=10, random_state=0).fit(counts)
    assert fitted.history[-1] > peer.score(counts) + log_coefficients(counts)

    data = for_training(fitted.model.needs, counts, {})
    energy, method = fitted.model.energy(data.schema), cx.MeanField()
    state, _ = sweep(energy, method.init(energy, jax.device_put(dict(fitted.params))), data, "expect")
    bound = evaluate(energy, state.beliefs, data) + state.beliefs["topics"].bound
    peer.components_ = np.asarray(state.beliefs["topics"].natural[0] + 1)
    peer.exp_dirichlet_component_ = np.exp(
        digamma(peer.components_) - digamma(peer.components_.sum(1))[:, None]
    )
    assert bound == pytest.approx(peer.score(counts) + log_coefficients(counts), abs=0.05)


@pytest.mark.parametrize("gap", [False, True])
def test_bound_is_just_below_the_integral(gap):
    topics = np.array([[0.6, 0.3, 0.05, 0.05], [0.02, 0.08, 0.3, 0.6]])
    counts = np.array([9, np.nan if gap else 4, 0, 5])
    seen = ~np.isnan(counts)

    def joint(share):
        words = (np.array([share, 1 - share]) @ topics)[seen]
        likelihood = scipy.stats.multinomial.pmf(counts[seen], counts[seen].sum(), words / words.sum())
        return likelihood * scipy.stats.beta.pdf(share, 2, 2)

    known = cx.Fitted.from_params(LDA(2, document_concentration=2), {"topics": topics})
    score = known.log_likelihood(counts[None])
    assert score.kind == "bound"
    assert 0 < np.log(scipy.integrate.quad(joint, 0, 1)[0]) - score.total < 0.3


def test_messages_are_the_gradient_and_draws_average_to_them(x64):
    rng = np.random.default_rng(1)
    counts = rng.poisson(1.5, (6, 5)).astype(float)
    counts[[0, 0, 3], [1, 4, 2]] = counts[5] = np.nan
    (batch,) = for_training(LDA(3).needs, [counts[:4], counts[4:]], {"weights": [[1, 2, 0, 3], [1, 1]]})
    beliefs = {
        "proportions": Belief((np.log(rng.dirichlet(np.ones(3), batch.shape)),)),
        "topics": Belief((np.log(rng.dirichlet(np.ones(5), 3)),)),
    }

    @quick_jit
    def messages(beliefs):
        def both(message, key=None):
            parts = [message(Admixture(), name, beliefs, batch, key)[0].ravel() for name in beliefs]
            return jax.numpy.concatenate(parts)

        draws = jax.lax.map(
            functools.partial(both, Admixture.message), jax.random.split(jax.random.key(0), 2000)
        )
        return both(Admixture.message), both(AbstractFactor.message), draws

    written, derived, draws = map(np.asarray, messages(beliefs))
    np.testing.assert_allclose(written, derived, atol=1e-10)
    np.testing.assert_array_equal(draws, np.round(draws))
    assert np.all(np.abs(draws.mean(0) - derived) <= 4 * draws.std(0) / np.sqrt(len(draws)))


@pytest.mark.parametrize(
    "method", [cx.EM(iterations=20), cx.SVI(iterations=4, batch_size=100), cx.Gibbs(iterations=30)], ids=type
)
@pytest.mark.slow
def test_every_method_improves_blurred_topics(corpus, method):
    counts, _, topics = corpus
    blurred = 0.7 * topics + 0.3 / WORDS
    result = cx.fit(LDA(K), counts, method=method, init={"topics": blurred})
    assert matched(result.params["topics"], topics)[1] < 0.08 < matched(blurred, topics)[1]
    if isinstance(method, cx.EM):
        assert np.diff(result.history).min() > 0


def test_dense_counts_and_weights_mean_what_sparse_and_repeated_ones_do(corpus, fitted):
    counts = corpus[0]
    np.testing.assert_array_equal(cx.fit(LDA(K), counts).params["topics"], fitted.params["topics"])
    again = functools.partial(cx.fit, LDA(K), init=fitted, method=cx.MeanField(iterations=3))
    weighted = again(counts, weights=np.tile([2, 0], 100))
    np.testing.assert_allclose(weighted.history, again(np.repeat(counts[::2], 2, 0)).history, rtol=1e-9)


def test_imputes_hidden_counts_and_samples_like_the_corpus(corpus, fitted):
    counts = corpus[0]
    hidden = np.random.default_rng(2).random(counts.shape) < 0.1
    hidden[0] = True
    filled = fitted.impute(np.where(hidden, np.nan, counts))
    assert np.corrcoef(filled[1:][hidden[1:]], counts[1:][hidden[1:]])[0, 1] > 0.8
    assert filled[1:][hidden[1:]].sum() == pytest.approx(counts[1:][hidden[1:]].sum(), rel=0.1)
    np.testing.assert_allclose(filled[0], fitted.params["length"] * fitted.params["topics"].mean(0))

    drawn, states = fitted.sample(200, return_states=True)
    np.testing.assert_array_equal(drawn.sum(1), round(np.median(counts.sum(1))))
    assert np.mean(fitted.states(drawn) == states) > 0.9


def test_a_word_that_no_topic_has_is_impossible():
    known = cx.Fitted.from_params(
        LDA(2, document_concentration=2), {"topics": [[0, 1, 0, 0], [0, 0, 0.5, 0.5]]}
    )
    assert np.isfinite(known.log_likelihood(np.array([[0, 2, 1, 1]])).total)
    assert known.log_likelihood(np.array([[1, 2, 1, 0]])).total == -np.inf


def test_refusals():
    with pytest.raises(DataError, match="hold no words"):
        cx.fit(LDA(K), np.zeros((5, WORDS)))
    with pytest.raises(DataError, match=r"frame 1, column 2 is 0\.5"):
        cx.fit(LDA(2), scipy.sparse.coo_array(([1, 0.5], ([0, 1], [0, 2]))))
    with pytest.raises(ModelError, match="topic_concentration"):
        LDA(2, topic_concentration=0)


def test_the_manuals_example():
    page = pages.python("docs/reference/models/topics.md")
    assert matched(page.fitted.params["topics"], page.topics)[1] < 0.06
    each_word = np.log(page.proportions @ page.fitted.params["topics"])
    assert 1 < page.perplexity / np.exp(-page.counts.multiply(each_word).sum() / page.counts.sum()) < 1.1
