"""One suite for all families. Each compiles three programs, whose results the tests share."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from conjugax import families
from tests.compiling import quick_jit
from tests.families.cases import CASES, assert_close, member

pytestmark = pytest.mark.usefixtures("x64")

DRAWS = 5000
FEW = 60
WEIGHTS = np.arange(FEW) % 3


def describe(case, parameters, outside):
    """Everything that needs no sampler or solver."""
    family = case.family.from_standard(*parameters)
    return {
        "standard": case.standard(family),
        "in_domain": family.in_domain(),
        "log_normalizer": family.log_normalizer(),
        "moments": family.expected_statistics(),
        "fisher": family.fisher(),
        "entropy": family.entropy(),
        "mean": family.mean(),
        "outside": family.log_prob(outside),
        "natural": family.natural,
    }


def explore(case, parameters):
    """Everything that needs draws. The last two values scored are the mode and the centre."""
    family, key = case.family.from_standard(*parameters), jax.random.key(0)
    draws = family.sample(key, (DRAWS,))
    few = member(draws, slice(FEW))
    scored = jax.tree.map(
        lambda x, *points: jnp.append(x, jnp.stack(points), 0), draws, family.mode(), family.center()
    )
    return {
        "draws": draws,
        "statistics": family.statistics(draws),
        "sample_statistics": family.sample_statistics(key, (DRAWS,)),
        "kl": family.kl(member(family, slice(None, None, -1))),
        "log_prob": family.log_prob(scored),
        "log_jacobian": family.log_jacobian(scored),
        "log_base_measure": family.log_base_measure(draws),
        "fitted": case.standard(family.maximum_likelihood(few, WEIGHTS)),
    }


def invert(case, parameters):
    """From natural parameters to moments and back, with the derivative of that round trip."""
    family = case.family.from_standard(*parameters)

    def round_trip(natural):
        moments = family.with_natural(natural).expected_statistics()
        return case.family.from_moments(moments)

    back, tangent = jax.jvp(round_trip, (family.natural,), (family.natural,))
    return {"standard": case.standard(back), "tangent": tangent.natural, "natural": family.natural}


@pytest.fixture(scope="module", params=CASES, ids=lambda case: case.family.__name__)
def case(request):
    return request.param


@pytest.fixture(scope="module")
def outside(case):
    return jax.tree.map(
        lambda *values: np.array(values, float), *case.outside, is_leaf=lambda x: isinstance(x, list)
    )


@pytest.fixture(scope="module")
def described(case, outside):
    """The family, compiled under `vmap`, so that each member is computed with no batch axis of its own."""
    compiled = quick_jit(jax.vmap(lambda parameters: describe(case, parameters, outside)))
    return lambda parameters: SimpleNamespace(**jax.device_get(compiled(parameters)))


@pytest.fixture(scope="module")
def explored(case):
    """The family with a batch axis of its own."""
    with jax.enable_x64(True):
        return SimpleNamespace(**jax.device_get(quick_jit(lambda p: explore(case, p))(case.usual)))


@pytest.fixture(scope="module")
def references(case):
    return [case.reference(*member(case.usual, index)) for index in range(2)]


def flatten(parts, batch_ndim):
    return np.concatenate([part.reshape(*part.shape[:batch_ndim], -1) for part in parts], -1)


def assert_mean(values, expected):
    """The mean along the first axis is within 4.5 standard errors."""
    error = values.std(0) / np.sqrt(len(values))
    np.testing.assert_array_less(abs(values.mean(0) - expected), 4.5 * error + 1e-12)


def test_every_public_family_has_a_case():
    assert {case.family.__name__ for case in CASES} == set(families.__all__) - {"AbstractFamily"}


def test_standard_parameters_come_back(case, described):
    assert_close(described(case.usual).standard, case.usual)
    assert_close(described(case.extreme).standard, case.extreme, atol=0)


def test_log_prob_matches_scipy(explored, references):
    for index, reference in enumerate(references):
        expected = reference.log_prob(member(explored.draws, np.s_[:FEW, index]))
        assert_close(explored.log_prob[:FEW, index], expected)


def test_log_prob_has_the_exponential_family_form(case, described, explored):
    family = described(case.usual)
    inner = (flatten(explored.statistics, 2) * flatten(family.natural, 1)).sum(-1)
    assert_close(explored.log_prob[:DRAWS], inner - family.log_normalizer + explored.log_base_measure)


def test_entropy_and_mean_match_scipy(case, described, references):
    family = described(case.usual)
    for index, reference in enumerate(references):
        assert_close(family.entropy[index], reference.entropy, rtol=1e-8)
        assert_close(member(family.mean, index), reference.mean)


def test_moments_are_the_mean_of_the_statistics(case, described, explored):
    assert_mean(flatten(explored.statistics, 2), flatten(described(case.usual).moments, 1))


def test_fisher_information_is_the_covariance_of_the_statistics(case, described, explored):
    family = described(case.usual)
    centered = flatten(explored.statistics, 2) - flatten(family.moments, 1)
    assert_mean(centered[..., :, None] * centered[..., None, :], family.fisher)


def test_kl_is_the_mean_log_ratio(case, described, explored):
    family = described(case.usual)
    natural, log_normalizer = flatten(family.natural, 1), family.log_normalizer
    log_ratio = (flatten(explored.statistics, 2) * (natural - natural[::-1])).sum(-1)
    assert_mean(log_ratio - log_normalizer + log_normalizer[::-1], explored.kl)


def test_sample_statistics_are_those_of_the_same_draw(explored):
    assert_close(explored.sample_statistics, explored.statistics)


def test_no_draw_beats_the_mode_or_the_center(explored):
    invariant = explored.log_prob + explored.log_jacobian
    assert (explored.log_prob[-2] >= explored.log_prob.max(0) - 1e-12).all()
    assert (invariant[-1] >= invariant.max(0) - 1e-12).all()


def test_weighted_maximum_likelihood_matches_an_independent_fit(case, explored):
    for index in range(2):
        repeated = member(explored.draws, (np.repeat(np.arange(FEW), WEIGHTS), index))
        assert_close(member(explored.fitted, index), tuple(case.fit(repeated)), rtol=1e-6)


def test_log_prob_is_minus_infinity_outside_the_support(case, described):
    assert (described(case.usual).outside == -np.inf).all()


def test_domain(case, described):
    assert described(case.usual).in_domain.all()
    assert described(case.extreme).in_domain.all()
    for position, value in case.invalid:
        parameters = [parameter.copy() for parameter in case.usual]
        parameters[position][1] = value
        family = described(tuple(parameters))
        assert family.in_domain.tolist() == [True, False], (position, value)
        assert not np.isfinite(family.log_normalizer[1]), (position, value)
        assert not np.isfinite(family.entropy[1]), (position, value)


def test_extreme_parameters_give_no_nan(case, described):
    assert not any(np.isnan(leaf).any() for leaf in jax.tree.leaves(vars(described(case.extreme))))


def test_from_moments_inverts_expected_statistics(case):
    compiled = quick_jit(lambda parameters: invert(case, parameters))
    assert_close(compiled(case.extreme)["standard"], case.extreme, rtol=1e-6, atol=0)
    usual = jax.device_get(compiled(case.usual))
    assert_close(usual["standard"], case.usual)
    tangent, natural = usual["tangent"], usual["natural"]
    if case.family in (families.Categorical, families.Multinomial):  # logits matter only up to a constant
        tangent, natural = (np.diff(logits) for (logits,) in (tangent, natural))
    assert_close(tangent, natural, rtol=1e-8)


def test_float32_stays_float32_and_batch_axes_broadcast(case):
    first, *rest = (parameter.astype(np.float32) for parameter in case.usual)

    def everything(key):
        family = case.family.from_standard(np.stack([first] * 3), *rest)
        x, moments = family.sample(key, (4,)), family.expected_statistics()
        scalars = family.log_normalizer(), family.entropy(), family.kl(family), family.dual(moments)
        points = family.mean(), family.mode(), family.center(), family.maximum_likelihood(x)
        per_draw = x, family.sample_statistics(key, (4,)), family.log_prob(x), family.log_jacobian(x)
        return scalars, (points, moments, family.fisher()), per_draw

    scalars, per_member, per_draw = results = jax.eval_shape(everything, jax.random.key(0))
    assert {leaf.shape for leaf in scalars} == {(3, 2)}
    assert {leaf.shape[:2] for leaf in jax.tree.leaves(per_member)} == {(3, 2)}
    assert {leaf.shape[:3] for leaf in jax.tree.leaves(per_draw)} == {(4, 3, 2)}
    dtypes = {leaf.dtype.name for leaf in jax.tree.leaves(results)}
    assert dtypes == ({"float32"} if case.continuous else {"float32", "int64"})
