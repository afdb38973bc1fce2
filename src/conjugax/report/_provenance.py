"""What a result was made from, and with."""

import hashlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from conjugax.behavior import Segmentation
from conjugax.behavior._checks import flicker
from conjugax.behavior._keypoints import ON_REQUEST
from conjugax.behavior._sharing import shared_out
from conjugax.errors import FileError
from conjugax.report._environment import environment
from conjugax.report._trust import checks

RUN_FORMAT = 1


def provenance(segmentation: Segmentation, final_path: Callable[[Path], Path]) -> dict[str, Any]:
    """The contents of run.json. `final_path` says where an input will be once the run is in place."""
    model, tracks = segmentation.segmenter, segmentation.coverage
    preparation = model.preparation
    sources = dict.fromkeys(filter(None, segmentation.sources.values()))
    paths = {source: str(final_path(source).absolute()) for source in sources}
    hashes = shared_out(sha256, list(paths))
    return {
        "format_version": RUN_FORMAT,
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
        "inputs": [{"path": path, "sha256": own} for path, own in zip(paths.values(), hashes, strict=True)],
        "recordings": {
            name: {
                "input": paths[source] if source else None,
                "video": str(segmentation.videos[name].absolute()) if name in segmentation.videos else None,
                "frames": tracks[name].frames,
                "fps": tracks[name].fps,
                "body_length": length if math.isfinite(length := tracks[name].body_length) else None,
            }
            for name, source in segmentation.sources.items()
        },
        **environment(),
    }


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
            "second_fit": model.second_fit and second,
            "short_bouts": flicker(segmentation)[0],
            "timescale": model.timescale,
            "checks": {each.title: each.passed for each in checks(segmentation)},
        },
    }
    if scores and segmentation.labels:
        keys = "shift", "frames", "accuracy", "nmi", "adjusted_rand", "boundaries"
        facts["labels"] = {"names": segmentation.labels.names} | {key: getattr(scores, key) for key in keys}
    return facts


def sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise FileError(f"{path}: cannot read it ({error.strerror or error}).") from error
