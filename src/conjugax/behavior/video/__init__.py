"""From a video of one animal to aligned crops. See docs/reference/video.md.

A few dozen frames give a scene: the background, the arena and the animal's size (`_grey_survey`,
`_depth_survey`). One pass then cuts the animal out of every frame (`_tracking`), and its whole course settles which
end is the head (`_course`, `_heading`).
"""

from conjugax.behavior.video.extract import extract

__all__ = ["extract"]
