"""Who is answered, and with what."""

import dataclasses
import io
import shutil
import socket
import webbrowser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from conjugax import behavior, report, viewer
from conjugax.errors import ConjugaxWarning
from conjugax.report.run import folder as run_folder
from tests.behavior import filming
from tests.cli import running
from tests.report import scene
from tests.viewer.client import Client, RefusedError, served, until

RELEASED = Path(__file__).parents[1] / "released"


def test_only_a_local_page_with_the_token_is_answered(run):
    with served(run) as client:
        inside = f"/{client.token}"
        assert client.request(f"/?token={client.token}").getheader("location") == f"{inside}/"
        for path in "/", "/main.js", "/api/run", "/run/report.html":
            assert client.request(inside + path).status == 200
            for without in (
                path,
                f"{path}?token=",
                f"{path}?token=%C3%A9",
                f"{inside[:-1]}{path}",
                f"{inside}0{path}",
            ):
                assert client.request(without).status == 403, without
        own = f"127.0.0.1:{client.port}"
        for headers, status in [
            ({"Origin": f"http://{own}"}, 200),
            ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),  # through a tunnel
            ({"Host": f"lab.example:{client.port}"}, 403),
            ({"Host": "localhost.example"}, 403),
            ({"Origin": "http://lab.example"}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
        ]:
            assert client.request(f"{inside}/api/run", **headers).status == status, headers
            assert client.request(f"{inside}/api/save-names", "{}", **headers).status == status, headers
        assert client.request(f"{inside}/api/save-names").status == 405


def test_the_browser_is_started_with_a_token_that_works_once(run, monkeypatch):
    opened = []
    monkeypatch.setattr(webbrowser, "open", opened.append)
    with viewer.serving(run, browser=True) as address:
        until(lambda: opened)
        browser = Client(opened[0])
        assert browser.token not in address
        assert [browser.request(f"/?token={browser.token}").status for _ in range(2)] == [303, 403]


def test_no_file_outside_the_run_is_served(run):
    private = run.parent / "private.csv"
    private.write_text("recording,group\nprivate,private\n")
    (run / "link.csv").symlink_to(private)
    (run / "folder").symlink_to(run.parent)
    with served(run) as client:
        for name in (
            "../private.csv",
            "%2e%2e%2fprivate.csv",
            private,
            "link.csv",
            "folder/private.csv",
            "a%00.csv",
        ):
            for place in f"run/{name}", name:
                response = client.request(f"/{client.token}/{place}")
                assert response.status in (400, 404) and b"private,private" not in response.content
            with pytest.raises(RefusedError):
                client.get("table", name=str(name))
        assert client.post("add-table", name="../../mine.csv", contents="YSxi") == "tables/_.._mine.csv"
        page = client.request(f"/{client.token}/run/report.html")
        assert page.getheader("content-security-policy").startswith("sandbox")


def test_a_wrong_request_gets_a_reason(run):
    with served(run) as client:
        for name, given, reason in [
            ("poses", {"recording": "../m1", "first": 0, "count": 1}, "no recording"),
            ("poses", {"recording": "m1", "first": 0, "count": 10**6}, "Ask for 1 to"),
            ("poses", {"recording": "m1", "first": "0", "count": 1}, "wrong type"),
            ("poses", {"recording": "m1"}, "must give recording, first, count"),
            ("pictures", {"recording": "m1", "first": 0, "count": 1}, "has no video"),
            ("examples", {"syllable": 9, "page": 0}, "no bouts"),
        ]:
            with pytest.raises(RefusedError, match=reason):
                client.get(name, **given)


def test_the_command_says_why_it_cannot_start(run):
    assert "is not a run" in running.run(f"view {run.parent} --no-browser").err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        outcome = running.run(f"view {run} --no-browser --port {taken.getsockname()[1]}")
    assert outcome.status == 2 and "Choose another --port" in outcome.err


def test_the_first_screen_reads_no_track_and_agrees_with_the_run(run, monkeypatch):
    result = report.name_syllables(run, {scene.WALK: "go", scene.TURN: "go"})
    monkeypatch.delattr(run_folder, "_read_track")
    with served(run) as client:
        assert len(client.get("run")["recordings"]) == 6
        shown = client.get("syllables")["syllables"]
    durations = result.bouts().groupby("syllable")["duration"]
    assert [each["members"] for each in shown] == [[0, 1], [2], [3]]
    assert [each["bouts"] for each in shown] == durations.count().tolist()
    assert [each["duration"] for each in shown] == pytest.approx(durations.median().tolist())
    assert [each["share"] for each in shown] == pytest.approx(result.usage()[[0, 2, 3]])


def noses(sheet, count):
    """Where the red disc is in each tile, as x + iy from the middle of its first pixel."""
    picture = np.asarray(Image.open(io.BytesIO(sheet)), int)
    tiles = [tile for row in np.split(picture, -(-count // 8)) for tile in np.split(row, min(count, 8), 1)]
    places = [np.nonzero(tile[..., 0] - tile[..., 2] > 100) for tile in tiles[:count]]
    return np.array([complex(x.mean(), y.mean()) for y, x in places])


def test_pictures_are_those_of_their_frames_in_any_order(run, study):
    with (
        pytest.warns(ConjugaxWarning, match="No video was found for m2"),
        served(run, study / "m1.avi") as client,
    ):
        for first in 200, 216, 3, 304:
            sheet = client.get("pictures", recording="m1", first=first, count=16)
            assert np.abs(noses(sheet, 16) - scene.POINTS[first : first + 16, 0]).max() < 1
        bouts = client.get("examples", syllable=scene.RUN, page=0)
        for bout in bouts:
            assert bout["recording"] == "m1" and set(scene.SYLLABLES[bout["first"] : bout["stop"]]) == {
                scene.RUN
            }
            span = {key: bout[key] for key in ("recording", "first", "stop")} | {"numbered": False}
            clip = client.get("clip", **span)
            points = np.array(clip["animals"][0]) @ [1, 1j]
            seen = noses(client.get("clip-pictures", **span, size=128), len(points))
            assert np.abs(seen - (128 * points[:, 0] + 63.5 * (1 + 1j))).max() < 1.5
            nose, *_, tail = points[clip["on"][0]]
            assert abs(np.angle(nose - tail)) < 0.05
        assert len({each["first"] for each in bouts}) == 6


@pytest.mark.filterwarnings("ignore:No video was found")
def test_a_video_of_another_length_is_refused(run, tmp_path):
    with served(run, scene.film(tmp_path / "m1.mp4", scene.POINTS[:20])) as client:
        found = client.get("scene", recording="m1", flat=False)
        assert found["video"] is None and "has 20 frames" in found["notes"][0]
        assert not client.get("clip", recording="m1", first=0, stop=5, numbered=False)["filmed"]


def test_swaps_are_shown_where_they_were_undone_and_a_pair_together(run):
    points = scene.POINTS.copy()
    points[100:106] = points[100:106][:, [3, 1, 2, 0]]
    source = run / "pair.csv"
    pair = scene.recording("a", points, source), scene.recording("b", scene.POINTS + 45j, source)
    report.write_run(scene.segmentation(*pair), run, overwrite=True)
    with served(run) as client:
        lanes = {
            each["title"]: each["bouts"] for each in client.get("ethogram", recording="a")["corrections"]
        }
        assert lanes["Ends swapped"][1:] == [[100], [6]]
        animals = np.array(client.get("clip", recording="b", first=16, stop=24, numbered=False)["animals"])
        assert len(animals) == 2 and np.abs(animals).max() < 0.5


@pytest.mark.parametrize("ears", [("left ear", "right ear"), ("right ear", "left ear")])
def test_a_skeleton_is_seen_from_above_whichever_side_the_camera_is_on(run, ears):
    result = report.read_run(run)
    named = dataclasses.replace(result.segmenter.preparation, keypoints=("nose", *ears, "tail"))
    dataclasses.replace(result.segmenter, preparation=named).save(run / "model.cjx")
    with served(run) as client:
        clip = client.get("clip", recording="m1", first=16, stop=24, numbered=False)
    _, y = np.transpose(clip["animals"][0][clip["on"][0]])
    assert y[named.keypoints.index("left ear")] < y[named.keypoints.index("right ear")]


@pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")
def test_a_run_from_video_shows_that_video(run, tmp_path):
    steps = np.tile(np.repeat([3, 0.5], 8), 15)
    with scene.video_writer(tmp_path / "mouse.mp4", 20) as write:
        for frame in np.uint8(filming.film(list(map(filming.animal, *filming.lap(steps))))):
            write(frame)
    report.write_run(
        behavior.segment(tmp_path / "mouse.mp4", kind="arhmm", num_states=2, check=False), run, overwrite=True
    )
    with served(run) as client:
        assert client.get("scene", recording="mouse", flat=False)["video"]
        example = client.get("syllables")["syllables"][0]["example"]
        span = {key: example[key] for key in ("recording", "first", "stop")}
        sheet = np.asarray(
            Image.open(io.BytesIO(client.get("clip-pictures", **span, numbered=False, size=64)))
        )
        outline = client.get("clip", **span, numbered=False)["animals"][0][0]
    x, y = np.round(64 * np.mean(outline, 0) + 31.5).astype(int)
    assert sheet[y, x, 0] < 0.4 * np.median(sheet[:64, :64])  # The dark animal is under its outline.


def test_a_run_of_format_1_opens_and_takes_names(run, tmp_path):
    old = shutil.copytree(RELEASED / "runs-1" / "run", tmp_path / "old")
    with served(old) as client:
        name = client.get("run")["recordings"][0]["name"]
        example = client.get("examples", syllable=0, page=0)[0]
        assert client.get(
            "clip", **{key: example[key] for key in ("recording", "first", "stop")}, numbered=False
        )
        assert sum(client.get("ethogram", recording=name)["syllables"][2]) > 0
        assert (
            client.get("scene", recording=name, flat=True)["paths"]
            and not client.get("zones", recording=name)["shapes"]
        )
        client.name([1], "groom")
    assert report.read_run(old).names[1] == "groom"
