"""Behavioural syllables from recordings of animals. See docs/reference/syllables.md."""

from conjugax.behavior._annotation import LabelScores, score_labels
from conjugax.behavior._groups._compare import Comparison, compare
from conjugax.behavior._scores import agreement
from conjugax.behavior._segment import segment
from conjugax.behavior._segmentation import Segmentation
from conjugax.behavior._segmenter import Segmenter
from conjugax.behavior._video import extract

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
