"""Behavioural syllables from recordings of animals. See docs/reference/syllables.md."""

from conjugax.behavior.groups.compare import Comparison, compare
from conjugax.behavior.quality.label_scores import LabelScores, score_labels
from conjugax.behavior.quality.scores import agreement
from conjugax.behavior.segment import segment
from conjugax.behavior.segmentation import Segmentation
from conjugax.behavior.segmenter import Segmenter
from conjugax.behavior.video import extract

__all__ = [
    "Comparison",
    "LabelScores",
    "Segmentation",
    "Segmenter",
    "agreement",
    "compare",
    "extract",
    "score_labels",
    "segment",
]
