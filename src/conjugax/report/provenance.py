"""What a result was made from, and with."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from conjugax.behavior import Segmentation
from conjugax.behavior.prepare.keypoints import ON_REQUEST
from conjugax.behavior.quality.checks import flicker
from conjugax.errors import ConjugaxWarning, ShuffledFramesWarning
from conjugax.io.paths import found_from, seen_from, without_folders
from conjugax.report.environment import environment
from conjugax.report.run.checks import checks
from conjugax.runtime import swap
from conjugax.runtime.messages import Note

RUN_FORMAT = 2


def provenance(segmentation: Segmentation, final_path: Callable[[Path], Path]) -> dict[str, Any]:
    """The contents of run.json. `final_path` says where an input will be once the run is in place."""
    model, tracks = segmentation.segmenter, segmentation.coverage
    preparation = model.preparation
    paths = {name: str(final_path(path).absolute()) for name, path in segmentation.sources.items() if path}
    hashes = {path: segmentation.hashes.get(name) for name, path in paths.items()}
    return {
        "format_version": RUN_FORMAT,
        "applied": segmentation.applied,
        "settings": {
            "kind": model.kind,
            "fps": model.reading.fps,
            "median_duration": model.clock.bout,
            "states": len(model.numbering),
            "ignore": [name for name, why in preparation.ignored.items() if why == ON_REQUEST],
            "keypoints": model.reading.keypoints,
            "min_confidence": preparation.min_confidence,
            "social": preparation.social,
            "seed": model.seed,
        },
        "decisions": {
            "keypoints": preparation.keypoints,
            "ignored": preparation.ignored,
            "steps_per_second": model.clock.rate,
            "stickiness": model.stickiness,
        },
        **findings(segmentation),
        "notes": segmentation.notes,
        "note_types": [getattr(each, "category", ConjugaxWarning).__name__ for each in segmentation.notes],
        "inputs": [{"path": path, "sha256": digest} for path, digest in hashes.items()],
        "recordings": {
            name: {
                "input": paths.get(name),
                "video": str(segmentation.videos[name].absolute()) if name in segmentation.videos else None,
                "frames": tracks[name].frames,
                "fps": tracks[name].fps,
                "timestamps": tracks[name].timeline.stamps is not None,
                "start_time": tracks[name].timeline.start,
                "duration": tracks[name].timeline.duration,
                "body_length": length if math.isfinite(length := tracks[name].body_length) else None,
            }
            for name in segmentation.sources
        },
        **environment(),
    }


def relative_to(folder: Path, record: Mapping[str, Any], inputs: Iterable[Path] = ()) -> dict[str, Any]:
    """A copy of run.json with no absolute path: those of files start at `folder`, and notes only name them."""
    record = copy.deepcopy(dict(record))
    known = [folder / swap.STAGING, *inputs]
    for part in (*record["inputs"], *record["recordings"].values(), record.get("model", {})):
        for key in filter(part.get, ("path", "input", "video")):
            known.append(found_from(folder, part[key]))
            part[key] = seen_from(folder, known[-1])
    return record | {"format_version": RUN_FORMAT, "notes": without_folders(record["notes"], known)}


def notes_of(record: Mapping[str, Any]) -> list[Note]:
    """The notes in run.json, with their types."""
    texts = record["notes"]
    if "note_types" in record:
        return list(map(Note.restored, texts, record["note_types"]))
    # Format 1 stored no types, and its wording can no longer change.
    return [
        Note(text, ShuffledFramesWarning if " look shuffled: " in text else ConjugaxWarning) for text in texts
    ]


def findings(segmentation: Segmentation) -> dict[str, Any]:
    """The part of run.json that changes when syllables are named."""
    model, scores = segmentation.segmenter, segmentation.scores
    second = {
        key: getattr(model.second_fit, key, None) for key in ("nmi", "adjusted_rand", "held_out", "seen")
    }
    facts: dict[str, Any] = {
        "median_duration": segmentation.census.median(),
        "names": {str(number): name for number, name in enumerate(segmentation.names) if name},
        "trust": {
            "second_fit": second if model.second_fit and not segmentation.applied else None,
            "short_bouts": flicker(segmentation)[0],
            "timescale": None if segmentation.applied else model.timescale,
            "checks": {each.title: each.passed for each in checks(segmentation)},
        },
    }
    if scores and segmentation.labels:
        keys = "shift", "frames", "accuracy", "nmi", "adjusted_rand", "boundaries"
        facts["labels"] = {"names": segmentation.labels.names} | {key: getattr(scores, key) for key in keys}
    return facts
