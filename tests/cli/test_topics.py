"""Topics, in Python and by command, on years in which two themes come and go."""

import contextlib
import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import conjugax as cx
from conjugax.errors import DataError
from conjugax.report.topic_summary import Topics
from tests.cli.running import run, succeed

YEARS = np.delete(np.arange(1900, 1962), [13, 40])
WAR, TRADE = ["army", "navy", "=war"], ["bank", "$tariff_$", "year"]
WORDS = ["the", "of", *WAR, *TRADE, "null"]
AT_WAR = YEARS % 20 < 8


def yearly_counts():
    rates = np.where(AT_WAR[:, None], [60, 50, 30, 25, 20, 2, 2, 2, 0.1], [60, 50, 2, 2, 2, 30, 25, 20, 0.01])
    return pd.DataFrame(np.random.default_rng(0).poisson(rates), pd.Index(YEARS, name="address_year"), WORDS)


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("topics")):
        yearly_counts().to_csv("counts.csv")
        succeed("fit hmsbn counts.csv --observations count --hidden 1 --iterations 500 -o sbn.cjx")
        yield


def test_a_unit_has_the_words_of_a_theme_and_is_on_in_its_years():
    fitted = cx.load("sbn.cjx")
    words, course = cx.report.topics(fitted, yearly_counts(), top=20)

    assert fitted.columns == tuple(WORDS) and course.index.equals(yearly_counts().index)
    theme, other, years = (WAR, TRADE, AT_WAR) if words.word[0] in WAR else (TRADE, WAR, ~AT_WAR)
    assert set(words.word[:3]) == set(theme) and set(words.word[-3:]) == set(other)
    np.testing.assert_array_equal(course[0] > 0.5, years)


def test_a_words_weight_is_its_term_in_the_divergence_between_on_and_off():
    fitted = cx.load("sbn.cjx")
    bias, given = fitted.params["emission.bias"], fitted.params["emission.given"][:, 0]
    on, off = special.softmax(bias + given), special.softmax(bias)
    always_on = dataclasses.replace(fitted, params=fitted.params | {"recognition.0.bias": np.array([1e3])})

    words = cx.report.topics(always_on, yearly_counts()).words

    terms = np.sign(on - off) * (special.rel_entr(on, off) + special.rel_entr(off, on))
    assert words.weight.is_monotonic_decreasing and list(words["rank"]) == list(range(1, 10))
    np.testing.assert_allclose(words.set_index("word").weight[WORDS], terms, rtol=1e-3)


def test_the_command_writes_tidy_tables_that_are_safe_in_a_spreadsheet():
    words = run("topics sbn.cjx counts.csv --top 9 --course course.csv --plot topics.svg").out
    found = cx.report.topics(cx.load("sbn.cjx"), yearly_counts())

    assert words.startswith("topic,rank,word,weight\n0,1,") and ",'=war," in words and ",null," in words
    course = pd.read_csv("course.csv")
    assert list(course) == ["frame", "address_year", "topic", "strength"]
    np.testing.assert_array_equal(course.address_year, YEARS)
    np.testing.assert_allclose(course.strength, found.course[0], rtol=1e-5)
    assert all(text in Path("topics.svg").read_text() for text in ("address_year", "1950", "$tariff_$"))


def test_lda_has_its_own_probabilities_and_shares():
    known = np.array([[60, 50, 2, 2, 2, 30, 25, 20, 1], [60, 50, 30, 25, 20, 2, 2, 2, 1]]) / 192
    fitted = cx.Fitted.from_params(cx.LDA(2), {"topics": known})
    fitted.save("lda.cjx")
    yearly_counts()[::-1].to_csv("newest_first.csv")

    words = run("topics lda.cjx newest_first.csv --top 3 --course course.csv --plot lda.svg").table

    assert words.word.tolist() == ["the", "of", "bank", "the", "of", "army"]
    np.testing.assert_allclose(words.weight, np.array([60, 50, 30] * 2) / 192)
    course = pd.read_csv("course.csv").pivot(index="address_year", columns="topic", values="strength")
    np.testing.assert_array_equal(course.idxmax(axis=1), AT_WAR)
    assert "address_year" in Path("lda.svg").read_text()
    with pytest.raises(DataError, match="9 columns, and 2 words"):
        cx.report.topics(fitted, yearly_counts(), words=["a", "b"])


def test_the_figure_orders_in_time_the_thirty_topics_that_vary_most():
    course = pd.DataFrame(np.eye(32)[::-1] * np.r_[0.1, 0.1, np.ones(30)], pd.Index(range(1990, 2022)))
    words = pd.DataFrame({"topic": range(32), "rank": 1, "word": "w", "weight": 1.0})

    figure = cx.plots.topics(Topics(words, course))

    assert [axes.get_title("left") for axes in figure.axes] == [f"{topic}: w" for topic in range(31, 1, -1)]
    values, edges, _ = figure.axes[2].patches[0].get_data()
    assert edges[values.argmax()] == 1991.5 and "30 of 32" in figure.get_suptitle()
