"""Behavioural syllables from recordings of animals. See docs/syllables.md."""

from conjugax.behavior._scores import agreement
from conjugax.behavior._segment import segment
from conjugax.behavior._segmenter import Segmentation, Segmenter

__all__ = ["Segmentation", "Segmenter", "agreement", "segment"]
