import dataclasses
import io
import json
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from conjugax import behavior, simulate
from conjugax.errors import DataError, ModelError
from conjugax.io import Recording
from tests.cli.running import run as command

FPS = 20
START = 1500  # of the frames that are streamed


@pytest.fixture(scope="module")
def mice():
    return simulate.mice(per_group=2, seconds=80, fps=FPS)[:3]


@pytest.fixture(scope="module")
def recordings(mice):
    return [Recording(each.name, each.keypoints, each.positions, each.confidence) for each in mice]


@pytest.fixture(scope="module")
def run(mice, recordings):
    kinds = np.array(
        [name if name in ("rear", "groom") else "other" for name in simulate.Mouse.syllable_names], object
    )
    with warnings.catch_warnings(action="ignore"):
        found = behavior.segment(recordings, fps=FPS, num_states=8, check=False)
        return behavior.teach(found, {each.name: kinds[each.syllables] for each in mice}).segmentation.named(
            {0: "a", 2: "a"}
        )


def part(recording, start, stop):
    return dataclasses.replace(
        recording, positions=recording.positions[start:stop], confidence=recording.confidence[start:stop]
    )


def streamed(live, recording):
    with jax.no_tracing():  # so that no frame waits for the compiler
        labels = list(map(live.update, recording.positions, recording.confidence))
    assert labels[: live.lag] == [None] * live.lag
    return pd.DataFrame(labels[live.lag :] + live.pending())


def test_a_stream_from_a_mirrored_and_zoomed_camera_agrees_with_the_run(run, recordings):
    seen = recordings[0]
    seen = Recording(
        "other", seen.keypoints[::-1], seen.positions[:, ::-1] * [3, -3], seen.confidence[:, ::-1]
    )
    live = run.segmenter.stream(delay=1, like=part(seen, 0, START))
    labels = streamed(live, part(seen, START, None))
    offline = run.frames(recordings[0].name).iloc[START:].reset_index(drop=True)
    assert live.lag == 20 and list(labels["frame"]) == list(range(100))
    assert offline["syllable"].nunique() > 2 and offline["behavior"].nunique() > 1
    for column in ("syllable", "name", "behavior"):
        assert np.mean(labels[column] == offline[column]) > 0.85


def test_a_stream_waits_for_an_animal_and_outlives_gaps_and_bad_frames(run, recordings):
    positions = recordings[0].positions[:40]
    live = run.segmenter.stream(behaviors=False)
    labels = [live.update(frame) for frame in [None] * 20 + [*positions]]
    for bad, message in [
        (positions[0, 1:], "Frame 60 has positions of shape .* name them with keypoints"),
        (positions[0] + np.inf, "infinite"),
        ([["x", "y"]], "must hold numbers"),
    ]:
        with pytest.raises(DataError, match=message):
            live.update(bad)
    labels += [
        live.update(frame) for frame in [None, *positions[::-1][:10], *[-np.ones_like(positions[0])] * 15]
    ]
    present = [label.syllable is not None for label in labels[live.lag :]]
    assert not any(present[:20]) and all(present[30:71]) and not any(present[71:])

    live.reset()  # It knows the animal by now, so even the first frame has a syllable.
    first = [live.update(frame) for frame in positions[:6]][-1]
    assert first.frame == 0 and first.syllable is not None


@pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")
@pytest.mark.parametrize("model", ["run/model.cjx", "arhmm.cjx"])
def test_a_released_run_streams_at_twice_its_frame_rate(model):
    folder = Path(__file__).parents[1] / "released/runs-1"
    segmenter = behavior.Segmenter.load(folder / model)
    fps = 2 * segmenter.clock.rate
    with np.load(folder / "recordings.npz") as file:
        arrays = (np.repeat(file[name][0], 2, 0) for name in ("positions", "confidence"))
        fast = Recording("fast", tuple(file["keypoints"].tolist()), *arrays)
    offline = segmenter.apply(fast, fps=fps).syllables["fast"][:160]
    labels = streamed(segmenter.stream(fps, delay=2, like=fast), part(fast, 0, 240))
    assert len(set(offline)) > 1 and np.mean(labels["syllable"][:160] == offline) > 0.85


def test_what_cannot_stream_says_why(run):
    segmenter = run.segmenter
    social = dataclasses.replace(segmenter.preparation, social=True)
    paired = dataclasses.replace(segmenter.behaviors, paired=True)
    for change, message in [
        ({"kind": "svae"}, "kind svae cannot stream.* kinematic or arhmm"),
        ({"preparation": social}, "describes pairs"),
        ({"behaviors": paired}, "behaviors=False"),
    ]:
        with pytest.raises(ModelError, match=message):
            dataclasses.replace(segmenter, **change).stream()
    with pytest.raises(ModelError, match="delay must be a number from 0 to 10"):
        segmenter.stream(delay=-1)
    with pytest.raises(DataError, match="too few"):
        segmenter.stream(2)
    with pytest.raises(DataError, match="the run uses the keypoints"):
        segmenter.stream(keypoints="a,b")


def test_the_command_gives_what_python_gives(run, recordings, tmp_path, monkeypatch):
    run.segmenter.save(tmp_path / "model.cjx")
    seen = part(recordings[0], 0, 20)
    rows = np.dstack([seen.positions, seen.confidence]).reshape(20, -1)
    text = pd.DataFrame(rows).to_csv(index=False, header=False)
    monkeypatch.setattr("sys.stdin", io.StringIO(text))
    outcome = command(f"stream {tmp_path} --delay 0.5")
    assert outcome.status == 0 and "Labels are 10 frames late" in outcome.err
    expected = streamed(run.segmenter.stream(delay=0.5), seen)
    assert expected["syllable"].notna().all()
    assert list(map(json.loads, outcome.out.splitlines())) == expected.to_dict("records")

    monkeypatch.setattr("sys.stdin", io.StringIO("\n1,2,3\n"))
    outcome = command(f"stream {tmp_path}")
    assert outcome.status == 2 and "Line 2 of the input has 3 numbers" in outcome.err
