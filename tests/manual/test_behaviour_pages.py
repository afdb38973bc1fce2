"""The pages on behaviour, each in a copy of one small study. Other tests check the reports, so none is drawn."""

import contextlib
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pynwb
import pytest
import scipy.io

import conjugax as cx
from conjugax.io.labels.epochs import read_epochs
from conjugax.io.labels.zones import read_zones
from conjugax.report.compare import folder as comparison_folder
from conjugax.report.measure import folder as measure_folder
from conjugax.report.run import page as run_page
from tests.behavior.filming import animal, film, lap
from tests.cli.running import succeed
from tests.manual import pages
from tests.report import scene

pytestmark = pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")

NAMES = ["mouse1", "mouse2", "mouse3", "mouse4"]
SMALLER = {"segment": "--states 6 --no-check --overwrite", "movies": "--examples 1 --overlay 0"}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setattr(run_page, "write_page", lambda _, path, *rest: path.touch())
        patch.setattr(comparison_folder, "figures", lambda _: [])
        patch.setattr(measure_folder, "write_page", lambda _, path, *rest: path.touch())
        for name in ("recordings", "annotations", "labels", "videos"):
            Path(name).mkdir()
        columns = [f"{point}_{axis}" for point in ("nose", "left", "right", "tail") for axis in "xy"]
        poses = pd.DataFrame(scene.recording().positions.reshape(-1, 8), columns=columns)
        for name in NAMES:
            poses.to_csv(f"recordings/{name}.csv", index=False)
            pd.DataFrame({"label": scene.SYLLABLES}).to_csv(f"annotations/{name}.csv", index=False)
            pd.DataFrame({"motif": scene.SYLLABLES}).to_csv(f"labels/{name}.csv", index=False)
        shutil.copytree("recordings", "new-recordings")
        scene.film(Path("videos/mouse1.mp4"))
        groups = pd.DataFrame({"recording": NAMES, "group": ["vehicle", "vehicle", "low", "high"]})
        groups.to_csv("groups.csv", index=False)
        groups.to_excel("doses.xlsx", index=False)
        succeed(f"segment recordings -o run --fps 30 {SMALLER['segment']}")
        yield folder


@pytest.fixture(autouse=True)
def in_a_copy(study, in_an_empty_folder, tmp_path):
    shutil.copytree(study, tmp_path, dirs_exist_ok=True)


def test_the_readme():
    levels = np.repeat([-4.0, 0, 4, 0] * 10, 25)[:, None]
    scipy.io.savemat("trials.mat", {"y": levels + np.random.default_rng(0).standard_normal((1000, 2))})
    pages.shell("README.md", SMALLER)
    np.testing.assert_allclose(np.sort(cx.load("hmm.cjx").params["means"][:, 0]), [-4, 0, 4], atol=0.2)


def test_the_tutorial():
    pages.shell("docs/guide/first-study.md", SMALLER)
    old, new = (pd.read_csv(f"{run}/syllables/mouse1.csv") for run in ("run", "new-labels"))
    assert set(new.query("syllable == 0")["name"]) == {"walk"} and new["syllable"].equals(old["syllable"])
    assert "walk" in set(pd.read_csv("run/compare/usage.csv")["name"])
    assert "grids/0.mp4" in Path("run/movies/index.html").read_text("utf-8")


def test_annotations():
    pages.shell("docs/guide/labels.md", SMALLER)
    page = pages.python("docs/reference/annotations.md")
    assert json.loads(Path("run/run.json").read_text())["labels"]["frames"] == 4 * len(scene.SYLLABLES)
    assert page.scores.accuracy == page.same.accuracy


def test_labelling_as_you_record(monkeypatch):
    page = pages.python("docs/guide/live.md")
    offline = pd.read_csv("run/syllables/mouse1.csv")["syllable"]
    assert page.label.frame == 36 and page.label.syllable == offline[36]
    monkeypatch.setattr("sys.stdin", io.StringIO(Path("recordings/mouse1.csv").read_text().splitlines()[1]))
    (outcome,) = pages.shell("docs/guide/live.md")
    assert outcome.json.keys() == json.loads(pages.blocks("docs/reference/live.md", "json")[0]).keys()


def test_movies():
    assert "grids/0.mp4" in pages.python("docs/reference/movies.md").page.read_text("utf-8")


def test_comparing():
    pages.shell("docs/guide/groups.md")
    assert len(pd.read_csv("run/compare/trend.csv")) and len(pd.read_csv("labels/compare/usage.csv")) == 4
    assert pages.python("docs/reference/compare.md").result.usage["significant"][0]


def test_designs(monkeypatch):
    monkeypatch.setattr(comparison_folder, "figures", lambda _: [])
    [header, *_] = pages.blocks("docs/guide/designs.md", "text")[0].splitlines()
    shutil.rmtree("run")
    Path("run").mkdir()
    rows = []
    for at in range(16):
        rng = np.random.default_rng(at)
        x, y = rng.uniform(0, 100, (2, 240))
        frames = {
            "time": np.arange(240) / 2,
            "syllable": rng.integers(2, size=240),
            "centroid_x": x,
            "centroid_y": y,
        }
        pd.DataFrame(frames).to_csv(f"run/m{at}.csv", index=False)
        rows.append(f"m{at},{['wt', 'ko'][at // 8]},{'fm'[at // 4 % 2]},{'AB'[at // 2 % 2]},c{at // 2}")
    Path("design.csv").write_text("\n".join([header, *rows]))
    pages.shell("docs/guide/designs.md", {"compare": "--permutations 99"})
    terms = pd.read_csv("run/compare/terms.csv")
    assert {"genotype:sex", "genotype:time"} <= set(terms["term"]) and "center" in set(terms["zone"])


def test_measuring():
    epochs, zones = pages.blocks("docs/guide/measuring.md", "text")
    Path("epochs.csv").write_text(epochs)
    Path("zones.csv").write_text(zones)
    pages.shell("docs/guide/measuring.md")
    assert set(pd.read_csv("run/measures/zones.csv")["zone"]) == {"nest", "object", "elsewhere"}
    assert pages.python("docs/reference/measure.md").latencies.loc[0, "syllable 1, tone"] == 1

    epochs, zones = pages.blocks("docs/reference/measure.md", "text")
    Path("epochs.csv").write_text(epochs)
    Path("zones.csv").write_text(zones)
    [drawn] = pages.blocks("docs/reference/measure.md", "json")
    assert read_epochs("epochs.csv")[-1] == ("tone", 131.5, 161.5, "m7")
    assert read_zones("zones.csv")[1] == read_zones(json.loads(drawn))[1]


def test_export():
    pages.shell("docs/reference/export.md")
    shutil.copy("run/export/nwb/mouse1.nwb", "template.nwb")
    with pynwb.NWBHDF5IO("template.nwb") as template, pynwb.NWBHDF5IO("session1.nwb", "w") as stream:
        stream.write(pynwb.NWBFile("a session", "1", template.read().session_start_time))
    pages.python("docs/reference/export.md")
    with pynwb.NWBHDF5IO("session1.nwb") as stream:
        added = stream.read().intervals["syllables"]["syllable"][:]
    assert added.tolist() == pd.read_csv("out/bouts.csv").query("recording == 'mouse1'")["syllable"].tolist()


def test_coming_from_keypoint_moseq():
    pages.shell("docs/guide/coming-from.md")
    assert len(pd.read_csv("run/export/moseq/results/mouse1.csv")) == len(scene.SYLLABLES)


def test_video():
    with scene.video_writer("mouse.mp4", 20) as write:
        for frame in np.uint8(film(list(map(animal, *lap([3] * 30))))):
            write(frame)
    pages.shell("docs/guide/video.md", {"simulate": "--seconds 1"})
    assert cx.io.read_crops("mouse.h5").present.all() and cx.io.read_crops("depth.h5").depth
    assert pages.python("docs/reference/video.md").first_second.shape == (30, 64, 64)
