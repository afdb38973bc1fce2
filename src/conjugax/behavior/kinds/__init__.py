"""The kinds of syllable, by name. Each is imported when it is asked for, with the models that it needs."""

import pkgutil

from conjugax.behavior.kinds.base import AbstractKind
from conjugax.errors import ModelError

KINDS = {
    "kinematic": "kinematic:Kinematic",
    "arhmm": "arhmm:Autoregressive",
    "keypoint-slds": "keypoint_slds:Keypoints",
    "svae": "svae:Embedded",
}


def kind_named(name: str) -> AbstractKind:
    """The kind of syllable that `segment` knows by this name."""
    if name not in KINDS:
        raise ModelError(f"There is no kind of syllable called {name!r}. Choose from {', '.join(KINDS)}.")
    return pkgutil.resolve_name(f"{__name__}.{KINDS[name]}")()
