"""The report: one HTML file that needs no other, and runs no script."""

from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import to_hex

from conjugax.atomic import replacing
from conjugax.behavior import Segmentation
from conjugax.behavior._bouts import bouts
from conjugax.behavior._series import thinned
from conjugax.report import _charts as charts
from conjugax.report._drawing import views
from conjugax.report._movement import Movement, typical_movements
from conjugax.report._relations import dendrogram, syllable_colours, transition_graph
from conjugax.report._summary import COMMON, seconds, spoken, summary
from conjugax.report._templates import templates
from conjugax.report._trust import checks

_STRIP_PIXELS = 2000
_CLOSE_UP_BOUTS = 75


def write_page(segmentation: Segmentation, path: Path, remarks: Mapping[str, str]) -> None:
    """Writes the page of typical movements, ethograms, usage, durations, transitions and quality."""
    movements = typical_movements(segmentation)
    count, preparation = len(segmentation.segmenter.numbering), segmentation.segmenter.preparation
    colours = syllable_colours(segmentation)
    with charts.house_style():
        content = {
            "version": metadata.version("conjugax"),
            "headline": _headline(segmentation),
            "notes": segmentation.notes,
            "summary": {**summary(segmentation), **remarks},
            "syllables": _syllables(segmentation, movements, colours),
            "recordings": _recordings(segmentation, colours),
            "keypoints": _keypoints(segmentation),
            "close_up": _close_up(segmentation, colours),
            "charts": _charts(segmentation, colours),
            "checks": checks(segmentation),
            "scores": segmentation.scores,
            "titles": [f"{number} {name}".strip() for number, name in enumerate(segmentation.names)],
            "video": preparation.appearance is not None,
            "count": count,
            "front": preparation.keypoints[preparation.body.shape[:, 0].argmax()],
        }
    pages = templates()
    pages.filters |= {"percent": "{:.1%}".format, "spoken": spoken}
    page = pages.get_template("report.html").render(content)
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="backslashreplace")


def _headline(segmentation: Segmentation) -> dict[str, str]:
    table, count = segmentation.bouts(), len(segmentation.tracks)
    return {
        f"in {count} recording{'s' * (count != 1)}": spoken(seconds(segmentation)),
        f"syllables above {COMMON:.1%} of the time": str(np.count_nonzero(segmentation.usage() >= COMMON)),
        "bouts": f"{len(table):,}",
        "median bout": f"{table['duration'].median():.2f} s",
    }


def _syllables(
    segmentation: Segmentation, movements: dict[int, Movement], colours: np.ndarray
) -> list[dict[str, Any]]:
    usage, durations = segmentation.usage(), segmentation.bouts().groupby("syllable")["duration"]
    drawings = views(movements, segmentation.segmenter.preparation.body, usage >= COMMON)
    medians, counts = durations.median(), durations.size()
    portraits = _portraits(segmentation)
    return [
        {
            "number": number,
            "colour": to_hex(colours[number]),
            "usage": usage[number],
            "bouts": counts[number],
            "duration": medians[number],
            "movement": movement,
            "views": drawings[number],
            "portrait": portraits.get(number),
        }
        for number, movement in movements.items()
    ]


def _portraits(segmentation: Segmentation) -> dict[int, str]:
    """For video, each syllable's mean picture at the start, the middle and the end of a bout."""
    if (appearance := segmentation.segmenter.preparation.appearance) is None:
        return {}
    amounts, syllables = [], []
    for name, track in segmentation.tracks.items():
        syllable, first, length = bouts(segmentation.syllables[name])
        assert track.appearance is not None
        amounts.append(track.appearance[np.linspace(first, first + length - 1, 3, axis=1).astype(int)])
        syllables.append(syllable)
    amount, syllable = np.concatenate(amounts), np.concatenate(syllables)
    means = {int(each): appearance.pictures(amount[syllable == each].mean(0)) for each in np.unique(syllable)}
    brightest = np.max(list(means.values()))
    return {number: charts.portrait(pictures / brightest) for number, pictures in means.items()}


def _recordings(segmentation: Segmentation, colours: np.ndarray) -> list[dict[str, Any]]:
    longest = max(len(track.points) / track.fps for track in segmentation.tracks.values())
    usages = {}
    for name, syllables in segmentation.syllables.items():
        counts = np.bincount(syllables[syllables >= 0], minlength=len(colours) - 1)
        usages[name] = counts / max(counts.sum(), 1)
    fullest = np.max(list(usages.values()))
    rows = []
    for name, track in segmentation.tracks.items():
        syllables, seen = segmentation.syllables[name], track.present.any()
        rows.append(
            {
                "name": name,
                "seconds": len(syllables) / track.fps,
                "width": len(syllables) / track.fps / longest,
                "ethogram": charts.strip(colours[thinned(syllables, _STRIP_PIXELS)]) if seen else None,
                "usage": charts.strip(charts.shades(usages[name] / fullest)),
                "fullest": fullest,
                "absent": np.mean(syllables < 0) if seen else 1.0,
                "missing": track.missing[track.present].mean() if seen else None,
                "outlying": track.outlying[track.present].mean() if seen else None,
                "body_length": track.body_length if seen else None,
            }
        )
    return rows


def _keypoints(segmentation: Segmentation) -> list[tuple[str, float, float]]:
    tracks = segmentation.tracks.values()
    missing = np.concatenate([track.missing[track.present] for track in tracks]).mean(0)
    outlying = np.concatenate([track.outlying[track.present] for track in tracks]).mean(0)
    return list(zip(segmentation.segmenter.preparation.keypoints, missing, outlying, strict=True))


def _close_up(segmentation: Segmentation, colours: np.ndarray) -> dict[str, str]:
    """The middle of the recording that has the most labelled frames."""
    name, syllables = max(segmentation.syllables.items(), key=lambda item: np.count_nonzero(item[1] >= 0))
    fps = segmentation.tracks[name].fps
    frames = round(_CLOSE_UP_BOUTS * segmentation.segmenter.clock.bout * fps)
    labelled = np.flatnonzero(syllables >= 0)
    start = max(0, labelled[len(labelled) // 2] - frames // 2)
    return {"name": name, "chart": charts.close_up(syllables[start : start + frames], start, fps, colours)}


def _charts(segmentation: Segmentation, colours: np.ndarray) -> dict[str, str]:
    model = segmentation.segmenter
    target, rounds, second = model.clock.bout, model.rounds, model.second_fit
    return {
        "seeds": charts.between_fits(second.counts[np.argsort(model.numbering)]) if second else "",
        "dendrogram": charts.as_svg(dendrogram(segmentation)),
        "graph": charts.as_svg(transition_graph(segmentation)),
        "usage": charts.usage(segmentation.usage(), colours),
        "durations": charts.durations(
            segmentation.bouts()["duration"].to_numpy(), 1 / model.clock.rate, target
        ),
        "transitions": charts.transitions(segmentation.transitions()),
        "fit": charts.by_round(
            [each.log_likelihood for each in rounds], "Log likelihood per step", model.chosen
        ),
        "search": charts.by_round([each.median for each in rounds], "Median bout (s)", model.chosen, target),
    }
