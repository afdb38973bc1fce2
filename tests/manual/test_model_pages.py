"""The models' pages. Their data have the shapes of those in the models' own tests, to reuse the compilation cache."""

from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
from numpy.testing import assert_allclose
from PIL import Image
from sklearn.metrics import adjusted_rand_score

import conjugax as cx
from tests.manual import pages


def test_hmms():
    assert pages.python("docs/reference/models/hmms.md").counts == cx.HMM(
        5, transition=cx.transitions.StickyHDP(), emission=cx.emissions.Poisson()
    )


def test_structured_hmms():
    page = pages.python("docs/reference/models/structured-hmms.md")
    assert_allclose(page.durations, [10, 20, 40], rtol=0.1)
    assert adjusted_rand_score(page.strategies, page.attended) > 0.6
    for path in page.paths:
        assert max(adjusted_rand_score(path, found) for found in page.each_chain) > 0.95


def test_mixtures():
    page = pages.python("docs/reference/models/mixtures.md")
    assert page.in_use == 3
    assert_allclose(page.slopes, [-1, 1], atol=0.05)


def test_a_crf_in_python():
    page = pages.python("docs/reference/models/crf.md")
    assert np.mean(np.concatenate(page.found) == np.concatenate(page.labels[30:])) > 0.9


def test_a_crf_by_command():
    acts = np.repeat(["groom", "rest", "walk"] * 4, 10)
    table = pd.get_dummies(acts, dtype=float).add_prefix("is_").assign(act=acts)
    Path("labelled").mkdir()
    for name in ("labelled/first.csv", "held_out.csv", "new.csv"):
        table.to_csv(name, index=False)
    pages.shell("docs/reference/models/crf.md")
    assert pd.read_csv("labels.csv")["label"].tolist() == acts.tolist()


def test_uses_of_sigmoid_belief_networks():
    rolls = [np.eye(88)[np.roll([39, 43, 46, 51] * 6, -first)] for first in range(4)]
    for name, roll in zip(["opening", *(f"tunes/{n}" for n in range(4))], [rolls[0], *rolls], strict=True):
        cx.io.write_midi(f"{name}.mid", roll)
    cells, reverse = (np.array([*(roll[::way] for roll in rolls), None], object)[:-1] for way in (1, -1))
    scipy.io.savemat("JSB_Chorales.mat", {"traindata": cells, "validdata": reverse, "testdata": cells})
    Path("walks").mkdir()
    pd.DataFrame({"knee": np.sin(np.arange(60)), "hip": np.cos(np.arange(60))}).to_csv(
        "walks/1.csv", index=False
    )
    counts = np.random.default_rng(0).poisson(20, (60, 12))
    pd.DataFrame(counts, pd.RangeIndex(1900, 1960, name="year"), list("abcdefghijkl")).to_csv("counts.csv")

    smaller = {"fit": "--hidden 3 --iterations 400 --learning-rate 0.1", "fit dtsbn-s": "--hidden 3,2"}
    pages.shell("docs/guide/uses.md", smaller | {"simulate": "--videos 1 --frames 10 --size 6"})

    np.testing.assert_array_equal(cx.io.read_midi("longer.mid")[:24], rolls[0])
    assert pd.read_csv("new_walk.csv").columns.tolist() == ["frame", "knee", "hip"]
    assert len(pd.read_csv("words.csv")) == 3 * 10
    with Image.open("onward.gif") as animation:
        assert animation.n_frames > 10
