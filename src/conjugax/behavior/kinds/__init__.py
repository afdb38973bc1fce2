"""The kinds of syllable, by name."""

from conjugax.behavior.kinds.arhmm import Autoregressive
from conjugax.behavior.kinds.base import AbstractKind
from conjugax.behavior.kinds.keypoint_slds import Keypoints
from conjugax.behavior.kinds.kinematic import Kinematic
from conjugax.behavior.kinds.svae import Embedded
from conjugax.errors import ModelError

KINDS: dict[str, AbstractKind] = {
    "kinematic": Kinematic(),
    "arhmm": Autoregressive(),
    "keypoint-slds": Keypoints(),
    "svae": Embedded(),
}


def kind_named(name: str) -> AbstractKind:
    """The kind of syllable that `segment` knows by this name."""
    if name not in KINDS:
        raise ModelError(f"There is no kind of syllable called {name!r}. Choose from {', '.join(KINDS)}.")
    return KINDS[name]
