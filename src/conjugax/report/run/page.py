"""The report: one HTML file that needs no other, and runs no script."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import to_hex

from conjugax.behavior import Segmentation
from conjugax.behavior.quality.artefacts import MOST_BOUTS
from conjugax.behavior.quality.tracking import corrections, tracking_record
from conjugax.behavior.series import thinned
from conjugax.report.pages import spoken, write_html
from conjugax.report.run import charts
from conjugax.report.run.movement import Movement, typical_movements, typical_partners, views
from conjugax.report.run.relations import dendrogram, syllable_colours, transition_graph
from conjugax.report.run.summary import COMMON, accuracy_before_merging, checks, summary

_STRIP_PIXELS = 2000
_CLOSE_UP_BOUTS = 75


def write_page(
    segmentation: Segmentation, path: Path, notes: Sequence[str], remarks: Mapping[str, str]
) -> None:
    """Writes the page of typical movements, ethograms, usage, durations, transitions and quality."""
    movements = typical_movements(segmentation)
    preparation = segmentation.segmenter.preparation
    colours = syllable_colours(segmentation)
    with charts.house_style():
        content = {
            "headline": _headline(segmentation),
            "summary": {**summary(segmentation), **remarks},
            "syllables": _syllables(segmentation, movements, colours),
            "recordings": _recordings(segmentation, colours),
            "keypoints": list(zip(segmentation.keypoints, *segmentation.bout_counts.lost(), strict=True)),
            "close_up": _close_up(segmentation, colours),
            "charts": _charts(segmentation, colours),
            "checks": checks(segmentation),
            "scores": segmentation.scores,
            "before_merging": accuracy_before_merging(segmentation),
            "titles": [f"{number} {name}".strip() for number, name in enumerate(segmentation.names)],
            "social": preparation.social,
            "video": preparation.appearance is not None,
            "count": len(segmentation.names),
            "front": preparation.keypoints[preparation.body.shape[:, 0].argmax()],
        }
    write_html("report.html", path, notes, **content)


def _headline(segmentation: Segmentation) -> dict[str, str]:
    bout_counts = segmentation.bout_counts
    count = len(segmentation.tracks)
    return {
        "in 1 recording" if count == 1 else f"in {count} recordings": spoken(bout_counts.seconds),
        f"syllables above {COMMON:.1%} of the time": str(np.count_nonzero(segmentation.usage() >= COMMON)),
        "bouts": f"{bout_counts.bouts.sum():,}",
        "median bout": f"{bout_counts.median():.2f} s",
    }


def _syllables(
    segmentation: Segmentation, movements: dict[int, Movement], colours: np.ndarray
) -> list[dict[str, Any]]:
    usage = segmentation.usage()
    bout_counts = segmentation.bout_counts
    common = usage >= COMMON
    drawings = views(
        movements, segmentation.segmenter.preparation.body, common, typical_partners(segmentation)
    )
    portraits = _portraits(segmentation)
    return [
        {
            "number": number,
            "colour": to_hex(colours[number]),
            "usage": usage[number],
            "bouts": bout_counts.bouts[number],
            "duration": bout_counts.median(number),
            "movement": movement,
            "quality": segmentation.quality[number],
            "excluded": segmentation.excluded.get(number),
            "views": drawings[number],
            "portrait": portraits.get(number),
        }
        for number, movement in movements.items()
    ]


def _portraits(segmentation: Segmentation) -> dict[int, str]:
    """For video, each syllable's mean picture at the start, the middle and the end of a bout."""
    if (appearance := segmentation.segmenter.preparation.appearance) is None:
        return {}
    amounts = []
    syllables = []
    for name, syllable, first, length in segmentation.bout_counts.sample(segmentation.syllables, MOST_BOUTS):
        track = segmentation.tracks[name]
        assert track.appearance is not None
        amounts.append(track.appearance[np.linspace(first, first + length - 1, 3, axis=1).astype(int)])
        syllables.append(syllable)
    amount = np.concatenate(amounts)
    syllable = np.concatenate(syllables)
    means = {int(each): appearance.pictures(amount[syllable == each].mean(0)) for each in np.unique(syllable)}
    brightest = np.max(list(means.values()))
    return {number: charts.portrait(pictures / brightest) for number, pictures in means.items()}


def _recordings(segmentation: Segmentation, colours: np.ndarray) -> list[dict[str, Any]]:
    longest = max(track.timeline.duration for track in segmentation.coverage.values())
    usages = {name: counts / max(counts.sum(), 1) for name, counts in segmentation.bout_counts.frames.items()}
    fullest = np.max(list(usages.values()))
    rows = []
    for name, track in segmentation.coverage.items():
        seen = track.present > 0
        record = tracking_record(track, segmentation.keypoints)
        timeline = segmentation.timeline(name)
        moments = timeline.start + timeline.duration * (np.arange(timeline.length) + 0.5) / timeline.length
        syllables = segmentation.syllables[name].take(timeline.frame_at(moments).astype(int), mode="clip")
        rows.append(
            {
                "name": name,
                "seconds": track.timeline.duration,
                "width": track.timeline.duration / longest,
                "ethogram": charts.strip(colours[thinned(syllables, _STRIP_PIXELS)]) if seen else None,
                "usage": charts.strip(charts.shades(usages[name] / fullest)),
                "fullest": fullest,
                "absent": np.mean(syllables < 0) if seen else 1.0,
                "missing": track.missing.mean() / track.present if seen else None,
                "outlying": track.outlying.mean() / track.present if seen else None,
                "body_length": track.body_length if seen else None,
                "jitter": record.get("jitter"),
                "corrections": list(corrections(record).values()),
            }
        )
    return rows


def _close_up(segmentation: Segmentation, colours: np.ndarray) -> dict[str, str]:
    """The middle of the recording that has the most labelled frames."""
    name, _ = max(segmentation.bout_counts.frames.items(), key=lambda item: item[1].sum())
    syllables = segmentation.syllables[name]
    timeline = segmentation.timeline(name)
    frames = round(_CLOSE_UP_BOUTS * segmentation.segmenter.clock.bout * timeline.fps)
    labelled = np.flatnonzero(syllables >= 0)
    start = max(0, labelled[len(labelled) // 2] - frames // 2)
    shown = syllables[start : start + frames]
    edges = timeline.time_at(start + np.arange(len(shown) + 1))
    return {"name": name, "chart": charts.close_up(shown, edges, colours)}


def _charts(segmentation: Segmentation, colours: np.ndarray) -> dict[str, str]:
    model = segmentation.segmenter
    table = segmentation.bout_counts.durations
    target = model.clock.bout
    second = None if segmentation.applied else model.second_fit
    return {
        "seeds": charts.between_fits(second.counts[np.argsort(model.numbering)]) if second else "",
        "dendrogram": charts.as_svg(dendrogram(segmentation)),
        "graph": charts.as_svg(transition_graph(segmentation)),
        "usage": charts.usage(segmentation.usage(), colours),
        "durations": charts.durations(
            table["duration"].to_numpy(), table["bouts"].to_numpy(), 1 / model.clock.rate, target
        ),
        "transitions": charts.transitions(segmentation.transitions()),
    }
