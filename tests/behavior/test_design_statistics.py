"""The tests of terms, against statsmodels, SciPy and refitting by hand."""

import functools
import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.anova import AnovaRM, anova_lm

from benchmarks import designs
from benchmarks.designs import Study, cells, design_of, housed, sessions
from conjugax.behavior.groups import effects, permutation
from conjugax.behavior.groups.design import no_effect

pytestmark = pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")

TESTER = permutation.Tester(4000, seed=0)
TWO = {"genotype": ["wt", "ko"]}
FOUR = TWO | {"sex": ["f", "m"]}


def with_values(table, factors, **settings):
    design, rows = design_of(Study(table, factors, "", **settings))
    return design, rows.assign(y=np.random.default_rng(0).normal(size=len(rows)) + 0.3 * design.group)


def term(design, rows, name, tester=TESTER):
    found = tester.each(design, rows[["y"]].to_numpy(), functools.partial(no_effect, tuple(name.split(":"))))
    return found.statistic[0], found.p[0], found.relabellings[0]


def test_a_balanced_factorial_has_the_f_and_nearly_the_p_of_an_analysis_of_variance():
    design, rows = with_values(cells(5, **FOUR, diet=list("abc")), "genotype,sex,diet")
    expected = anova_lm(smf.ols("y ~ genotype * sex * diet", rows).fit()).drop("Residual")
    for name, row in expected.iterrows():
        assert term(design, rows, name)[:2] == (
            pytest.approx(row["F"]),
            pytest.approx(row["PR(>F)"], abs=0.04),
        )


@pytest.mark.parametrize("name", ["genotype", "sex", "genotype:sex"])
def test_unequal_cells_with_a_covariate_get_the_robust_wald_statistic_of_type_three(name):
    table = cells([9, 4, 6, 12], **FOUR).assign(age=np.linspace(8, 20, 31) % 5)
    design, rows = with_values(table, "genotype,sex", covariates="age")
    coded = rows.assign(
        genotype=np.where(rows["genotype"] == "wt", 1, -1), sex=np.where(rows["sex"] == "f", 1, -1)
    )
    fit = smf.ols("y ~ genotype * sex + age", coded).fit(cov_type="HC2")
    assert term(design, rows, name)[0] == pytest.approx(fit.tvalues[name] ** 2)


def test_an_interaction_that_rests_on_a_small_and_varied_cell_has_only_that_cells_freedom():
    design, rows = with_values(cells([12, 9, 7, 4], **FOUR), "genotype,sex")
    is_small = (rows["genotype"] == "ko") & (rows["sex"] == "m")
    rows["y"] = np.where(is_small, 8 * rows["y"] + 25, rows["y"])
    cell = rows.groupby(["genotype", "sex"])["y"].agg(["mean", "var", "size"])
    errors = cell["var"] / cell["size"]
    t = cell["mean"] @ np.array([1, -1, -1, 1]) / np.sqrt(errors.sum())
    errors["ko", "m"] *= 3 / stats.chi2.ppf(0.1, 3)
    freedom = errors.sum() ** 2 / np.sum(errors**2 / (cell["size"] - 1))
    assert term(design, rows, "genotype:sex")[:2] == pytest.approx((t**2, 2 * stats.t.sf(abs(t), freedom)))


def test_a_small_and_varied_cell_passes_a_strict_level_no_more_often_than_it_should():
    design, rows = with_values(cells([12, 9, 7, 4], **FOUR), "genotype,sex")
    is_small = ((rows["genotype"] == "ko") & (rows["sex"] == "m")).to_numpy()
    values = np.random.default_rng(0).normal(size=(32, 10_000)) * np.where(is_small, 3, 1)[:, None]
    question = functools.partial(no_effect, ("genotype", "sex"))
    p = permutation.Tester(999, 0, enough=20).each(design, values, question).p
    assert np.mean(p <= 0.005) < 0.007  # Welch's test gives 0.013


def test_residuals_are_permuted_and_refitted_as_freedman_and_lane_say():
    table = cells(3, **TWO).assign(age=[1.0, 2.5, 4, 3, 6, 7])
    design, rows = with_values(table, "genotype", covariates="age")
    model = np.column_stack([design.group, np.ones(6), rows["age"]])
    inverse = np.linalg.pinv(model)
    residuals = smf.ols("y ~ age", rows).fit().resid.to_numpy()
    y = np.array(list(itertools.permutations(residuals)))
    variances = (y - y @ (model @ inverse)) ** 2 / (1 - np.diag(model @ inverse)) @ inverse[0] ** 2
    null = (y @ inverse[0]) ** 2 / variances
    assert term(design, rows, "genotype") == pytest.approx((null[0], np.mean(null >= null[0] - 1e-9), 720))


def test_sessions_get_the_f_of_a_repeated_measures_analysis():
    table = sessions(cells(10, strain=["a"]), drug=["saline", "drug"], day=list("xyz")).drop(columns="strain")
    design, rows = with_values(table, "drug,day")
    expected = AnovaRM(rows, "y", "animal", ["drug", "day"]).fit().anova_table["F Value"]
    for name in expected.index:
        assert term(design, rows, name)[0] == pytest.approx(expected[name])


def test_a_split_plot_sets_each_term_against_its_own_error():
    design, rows = with_values(sessions(cells(6, **TWO), day=list("xyz")), "genotype,day")
    between = anova_lm(
        smf.ols("y ~ genotype", rows.groupby(["animal", "genotype"], as_index=False)["y"].mean()).fit()
    )
    slopes = {day: (rows["day"] == day) & (rows["genotype"] == "ko") for day in "xz"}
    within = smf.ols("y ~ C(animal) + day + x + z", rows.assign(**slopes)).fit()
    additive = smf.ols("y ~ C(animal) + day", rows).fit()
    interaction = (additive.ssr - within.ssr) / 2 / (within.ssr / 20)
    assert term(design, rows, "genotype")[::2] == pytest.approx((between["F"]["genotype"], 924))
    assert term(design, rows, "genotype:day")[0] == pytest.approx(interaction)

    wide = rows.pivot(index="animal", columns="day", values="y")
    animals, order = design_of(Study(cells(6, **TWO), "genotype", ""))
    course = wide.loc[order["animal"]].to_numpy()[..., None]
    found = TESTER.courses(animals, course, functools.partial(no_effect, ("genotype",)))
    assert (found.statistic[0], found.relabellings[0]) == pytest.approx((interaction, 924))


def test_a_missing_window_gets_the_value_that_an_additive_model_predicts():
    design, _ = design_of(Study(cells(5, **TWO), "genotype", ""))
    values = np.random.default_rng(1).normal(size=(10, 4, 1)) + np.array([[0], [5], [9], [2]])
    values[[0, 1, 2, 7], [3, 3, 1, 0]] = np.nan
    long = pd.DataFrame({"y": values.ravel(), "animal": np.arange(40) // 4, "window": np.arange(40) % 4})
    predicted = smf.ols("y ~ C(animal) + C(window)", long).fit().predict(long)
    filled = long["y"].fillna(predicted).to_numpy().reshape(values.shape)
    question = functools.partial(no_effect, ("genotype",))
    gappy, whole = (TESTER.courses(design, each, question).statistic for each in (values, filled))
    assert gappy == pytest.approx(whole, rel=1e-3)


def test_cages_of_one_genotype_are_tested_by_their_means():
    design, rows = with_values(housed(cells(12, **TWO), [2, 3, 4, 3] * 2), "genotype", cluster="cage")
    means = [each.groupby("cage")["y"].mean() for _, each in rows.groupby("genotype")]
    found = TESTER.each(design, rows[["y"]].to_numpy())
    assert (found.p[0], found.relabellings[0]) == pytest.approx((stats.mannwhitneyu(*means).pvalue, 70))
    effect = effects.AdjustedEffects(design, rows[["y"]].to_numpy())(0, 1)
    interval = stats.ttest_ind(*means).confidence_interval()
    assert (effect.difference_low[0], effect.difference_high[0]) == pytest.approx(interval)


def test_littermates_are_set_against_each_other_whatever_their_litters_level():
    design, rows = with_values(cells(6, **TWO).assign(cage=list("abc") * 4), "genotype", cluster="cage")
    expected = anova_lm(smf.ols("y ~ cage + genotype", rows).fit())["F"]["genotype"]
    shifted = rows.assign(y=rows["y"] + rows["cage"].map({"a": 0, "b": 50, "c": -20}))
    assert term(design, shifted, "genotype")[::2] == pytest.approx((expected, 6**3))


def test_an_adjusted_difference_is_that_of_least_squares_and_its_interval_covers():
    table = cells([10, 14], **TWO).assign(batch=np.repeat(list("abab"), [8, 2, 3, 11]))
    design, rows = with_values(table, "genotype", covariates="batch")
    fit = smf.ols("y ~ genotype + batch", rows).fit()
    found = effects.AdjustedEffects(design, rows[["y"]].to_numpy())(1, 0)
    assert found.difference[0] == pytest.approx(fit.params["genotype[T.wt]"])

    noise = np.random.default_rng(2).normal(size=(24, 4000)) * (1 + design.group[:, None])
    found = effects.AdjustedEffects(design, noise + 5 * (rows[["batch"]] == "a").to_numpy())(0, 1)
    assert 0.935 < np.mean((found.difference_low < 0) & (found.difference_high > 0)) < 0.97


@pytest.mark.parametrize("name", designs.studies())
def test_one_null_feature_in_twenty_passes_although_everything_else_has_an_effect(name):
    study = designs.studies()[name]
    design, table = design_of(study)
    rng = np.random.default_rng(3)
    values = np.concatenate(
        [rng.poisson(30 * designs.rates_of(study, table, rng, 0)) for _ in range(40)], axis=2
    )
    assert (
        0.02
        < np.mean(designs.p_values(study, design, values * 1.0, permutation.Tester(199, 0)) <= 0.05)
        < 0.08
    )
