"""From a video of one animal to aligned crops. See docs/reference/video.md.

A few dozen frames give a scene: the background, the arena and the animal's size (`grey`, `depth`). One pass then
cuts the animal out of every frame (`scene`), and its whole course settles which end is the head (`course`).
"""

from conjugax.behavior.video.extract import extract

__all__ = ["extract"]
