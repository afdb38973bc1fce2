"""The command line's words for the library's messages: flags for its arguments, and files for its lists."""

import contextlib
from collections.abc import Iterator, Sequence

from conjugax.cli.models.kinds import flag
from conjugax.cli.models.methods import METHODS
from conjugax.errors import DataError, FitError
from conjugax.runtime.messages import calling

_SAME_NAME = (
    *("latent_dim", "lags", "split", "hidden", "observations", "within_frame", "neighbors", "inference"),
    *("seed", "iterations", "restarts", "folds", "learning_rate", "keep_outliers", "memory", "overwrite"),
    *("estimator", "samples", "steps", "draws", "videos", "frames", "size", "seconds", "bpm", "shape"),
    *("fps", "median_duration", "kind", "ignore", "keypoints", "min_confidence", "social", "label_shift"),
    *("control", "order", "alpha", "permutations", "usage", "transitions", "examples", "overlay"),
    *(
        "label_column",
        "recording_column",
        "group_column",
        "animal_column",
        "span",
        "field_of_view",
        "variable",
        "columns",
        "steps_per_beat",
        "groups",
    ),
)
FLAGS = {
    **{name: flag(name) for name in _SAME_NAME},
    "folder": "-o",
    "depth=True": "--depth",
    "depth=False": "--grey",
    "classifier=False": "--no-classifier",
    "labels": "--labels",
    "num_states": "--states",
    "num_topics": "--states",
    "num_chains": "--chains",
    "HMM(1)": "hmm --states 1",
    **{f"{title}()": f"--method {name}" for name, title in METHODS.items()},
}


@contextlib.contextmanager
def blaming(files: str, places: Sequence[str] = ()) -> Iterator[None]:
    """A block in which a fault in the data names its file.

    Args:
        files: what to blame for a fault that is in no one sequence.
        places: where each of the sequences given to the library came from.
    """
    names = {
        f"{role}[{number}]": place if role == "data" else f"{place}, {role}"
        for role in ("data", "inputs", "labels", "noise")
        for number, place in enumerate(places)
    }
    try:
        with calling(names):
            yield
    except (DataError, FitError) as error:
        if any(place in str(error) for place in places):
            raise
        raise type(error)(f"{files}: {error}") from error
