"""The library's messages, with files and flags in place of Python's lists and arguments."""

import contextlib
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from conjugax.cli._models.kinds import flag
from conjugax.cli._models.methods import METHODS
from conjugax.errors import ConjugaxError, ConjugaxWarning, DataError, FitError

_SEQUENCE = re.compile(r"\b(data|inputs|labels|noise)\[(\d+)\]")
_SETTINGS = (
    *("latent_dim", "lags", "split", "hidden", "observations", "within_frame", "neighbors"),
    *("seed", "learning_rate", "estimator", "samples", "bpm"),
)
_PHRASES = {
    r"^num_(states|topics)\b": "--states",
    rf"^({'|'.join(_SETTINGS)})\b": lambda match: flag(match[1]),
    r"^num_chains\b": "--chains",
    r"\blatent_dim=(?=\d)": "--latent-dim ",
    r"\buse HMM\(1\)": "fit hmm instead",
    r"\buse keep_outliers\b": "use --keep-outliers",
    r"(but the model takes 0 or 1[^.]*\.)$": r"\1 Correct it, or fit with --observations real or count.",
    r"(but the model takes [^.]+\.)$": r"\1 Correct it, or fit a model of other --observations.",
    r"`(samples|shape)`": r"--\1",
    r"\bname no estimator\b": "leave out --estimator",
    r"(?<= differed\. )Name another file, or delete this one": "Delete it, or add --overwrite,",
    r"\bTo read it whole, allow\b": "To read it whole, set --memory to",
    r"\bthe learning_rate\b": "the --learning-rate",
    r", and fit with a num_categories that covers them all": ", and fit on data that reach the largest",
    **{rf"\b{title}\(\)|^{title}(?= cannot)": f"--method {name}" for name, title in METHODS.items()},
}


@contextlib.contextmanager
def reworded(places: Sequence[str] = (), files: str = "") -> Iterator[None]:
    """Rewords the errors and warnings of a block.

    Args:
        places: where each of the sequences given to the library came from.
        files: what to blame for a fault in the data that names no sequence.
    """

    def reword(message: str) -> str:
        for phrase, replacement in _PHRASES.items():
            message = re.sub(phrase, replacement, message)  # type: ignore[call-overload]
        return _SEQUENCE.sub(place, message)

    def place(match: re.Match[str]) -> str:
        if int(match[2]) >= len(places):
            return match[0]
        return places[int(match[2])] + f", {match[1]}" * (match[1] != "data")

    def show(message: Warning | str, category: type[Warning], *where: Any) -> None:
        show_plainly(reword(str(message)) if category is ConjugaxWarning else message, category, *where)

    with warnings.catch_warnings():
        show_plainly = warnings.showwarning
        warnings.showwarning = show  # type: ignore[assignment]
        try:
            yield
        except ConjugaxError as error:
            nameless = files and isinstance(error, DataError | FitError) and not _SEQUENCE.search(str(error))
            raise type(error)(f"{files}: " * bool(nameless) + reword(str(error))) from error
