"""A run's report: one HTML file that needs no other and runs no script, with its figures and methods beside it."""

import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib.image
import numpy as np
import pandas as pd
from matplotlib.colors import to_hex

from conjugax.behavior import Segmentation
from conjugax.behavior.measures.traits import left_side
from conjugax.behavior.quality.tracking import corrections, tracking_record
from conjugax.behavior.series import thinned
from conjugax.behavior.study.performances import families_of
from conjugax.io.tables.write import write_table
from conjugax.report.pages import data_uri, spoken, write_html
from conjugax.report.plots.saving import Chart, save_charts
from conjugax.report.plots.style import FigureStyle
from conjugax.report.run import cards, charts, generated
from conjugax.report.run.movement import bones_of, typical_movements, typical_partners
from conjugax.report.run.record import DESCRIPTIONS, notes_of
from conjugax.report.run.relations import Relations
from conjugax.report.run.selection import Selection
from conjugax.report.run.summary import COMMON, accuracy_before_merging, checks, summary
from conjugax.runtime.messages import keeping

_STRIP_PIXELS = 2000


def write_page(segmentation: Segmentation, path: Path, record: Mapping[str, Any]) -> None:
    """Writes the page of typical movements, ethograms, usage, durations, transitions and quality.

    Args:
        record: The run's run.json.
    """
    preparation = segmentation.segmenter.preparation
    body = preparation.body
    shown = Selection.of(segmentation, FigureStyle.restored(record.get("style")))
    movements = typical_movements(segmentation)
    # A view from the side, or of a fixed head, stays as the camera saw it.
    left = -1 if body.is_side or body.is_fixed else left_side(preparation, segmentation.coverage.values())
    drawings = cards.views(movements, typical_partners(segmentation), segmentation.usage() >= COMMON, left)
    portraits = cards.portraits(segmentation)
    write_table(path.with_name(DESCRIPTIONS), _descriptions(segmentation))
    notes = notes_of(record)
    with keeping(notes):
        pictures = save_charts(path.parent, _charts(segmentation, shown, drawings, portraits))
    write_html(
        "report.html",
        path,
        notes,
        methods=record["methods"],
        pictures=pictures,
        families=_families(segmentation),
        animations=generated.animations(segmentation) if _generates(segmentation) else {},
        headline=_headline(segmentation),
        summary={**summary(segmentation), **record.get("remarks", {})},
        syllables=_syllables(segmentation, shown.colours, drawings, portraits),
        recordings=_recordings(segmentation, shown.colours),
        keypoints=list(zip(segmentation.keypoints, *segmentation.bout_counts.lost(), strict=True)),
        close_up=charts.fullest_recording(segmentation),
        checks=checks(segmentation),
        scores=segmentation.scores,
        before_merging=accuracy_before_merging(segmentation),
        titles=[f"{number} {name}".strip() for number, name in enumerate(segmentation.names)],
        is_styled=bool(shown.style.syllables or shown.style.colors),
        social=preparation.social,
        video=preparation.appearance is not None,
        front=preparation.keypoints[body.shape[:, 0].argmax()],
    )


def _charts(
    segmentation: Segmentation,
    shown: Selection,
    drawings: Mapping[int, Sequence[cards.View]],
    portraits: Mapping[int, np.ndarray],
) -> Iterator[Chart]:
    yield cards.sheet(segmentation, shown, drawings, portraits)
    for draw in (charts.ethograms, charts.close_up, charts.usage, charts.durations, charts.transition_matrix):
        yield draw(segmentation, shown)
    relations = Relations.of(segmentation, shown)
    yield relations.tree()
    yield relations.ring()
    if len(segmentation.tracks) > 1:
        yield charts.recording_usage(segmentation, shown)
    if segmentation.segmenter.second_fit and not segmentation.applied:
        yield charts.second_fit(segmentation, shown)
    if _generates(segmentation):
        yield from generated.forecast_charts(
            segmentation, charts.fullest_recording(segmentation), shown.style
        )


def _generates(segmentation: Segmentation) -> bool:
    return segmentation.segmenter.kind == "svae" and segmentation.segmenter.preparation.appearance is not None


def _descriptions(segmentation: Segmentation) -> pd.DataFrame:
    numbers = segmentation.traits.index
    words = {
        "name": [segmentation.names[number] for number in numbers],
        "description": segmentation.descriptions,
        "usage": segmentation.usage()[numbers],
    }
    return pd.DataFrame(words, numbers).join(segmentation.traits).round(4)


def _families(segmentation: Segmentation) -> dict[str, Any]:
    families = families_of(segmentation)
    counted = np.flatnonzero(
        ~np.isin(segmentation.segmenter.merge(np.arange(len(families.family))), list(segmentation.excluded))
    )
    members = [counted[families.family[counted] == each].tolist() for each in range(families.count)]
    return {"verdict": families.in_words(), "members": members}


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
    segmentation: Segmentation,
    colours: np.ndarray,
    drawings: Mapping[int, Sequence[cards.View]],
    portraits: Mapping[int, np.ndarray],
) -> list[dict[str, Any]]:
    usage = segmentation.usage()
    bout_counts = segmentation.bout_counts
    body = segmentation.segmenter.preparation.body
    bones = bones_of(body)

    def in_svg(view: cards.View) -> dict[str, Any]:
        own, *partner = (
            [
                (*cards.svg_paths(pose, bones), opacity)
                for pose, opacity in zip(poses, view.opacities, strict=True)
            ]
            for poses in view.poses
        )
        return {
            "caption": view.caption,
            "height": view.height,
            "bar": round(cards.BAR * view.scale, 1),
            "own": own,
            "partner": partner[0] if partner else [],
            "front": cards.svg_paths(view.poses[:, -1, body.shape[:, 0].argmax()], [])[1],
        }

    return [
        {
            "number": number,
            "description": segmentation.descriptions[number],
            "colour": to_hex(colours[number]),
            "usage": usage[number],
            "bouts": bout_counts.bouts[number],
            "duration": bout_counts.median(number),
            "quality": segmentation.quality[number],
            "excluded": segmentation.excluded.get(number),
            "views": list(map(in_svg, views)),
            "portrait": _png(portraits[number]) if portraits else None,
        }
        for number, views in drawings.items()
    ]


def _recordings(segmentation: Segmentation, colours: np.ndarray) -> list[dict[str, Any]]:
    longest = max(track.timeline.duration for track in segmentation.coverage.values())
    rows = []
    for name, track in segmentation.coverage.items():
        seen = track.present > 0
        record = tracking_record(track, segmentation.keypoints)
        timeline = track.timeline
        moments = timeline.duration * (np.arange(timeline.length) + 0.5) / timeline.length
        syllables = charts.syllables_at(segmentation, name, moments)
        rows.append(
            {
                "name": name,
                "seconds": timeline.duration,
                "width": timeline.duration / longest,
                "ethogram": _png(colours[None, thinned(syllables, _STRIP_PIXELS)]) if seen else None,
                "absent": np.mean(syllables < 0) if seen else 1.0,
                "missing": track.missing.mean() / track.present if seen else None,
                "outlying": track.outlying.mean() / track.present if seen else None,
                "body_length": track.body_length if seen else None,
                "jitter": record.get("jitter"),
                "corrections": list(corrections(record).values()),
            }
        )
    return rows


def _png(colours: np.ndarray) -> str:
    """An RGBA picture (h, w, 4), for the page."""
    file = io.BytesIO()
    matplotlib.image.imsave(file, colours, format="png", metadata={"Software": "conjugax"})
    return data_uri("image/png", file.getvalue())
