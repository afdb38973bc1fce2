"""What the command `stream` does with a model from `fit`: a line of numbers in, and a line of JSON out."""

import json
import sys
from typing import Any

import numpy as np
import typer

from conjugax.cli.models.saved import Saved
from conjugax.cli.terminal import tell
from conjugax.errors import DataError
from conjugax.fitting.results import Posterior


def stream_model(saved: Saved, quiet: bool) -> None:
    """Filters each line of standard input, which holds a frame and then its inputs."""
    schema = saved.fitted.schema
    inputs = schema.input_columns or [f"input{number}" for number in range(1, schema.inputs + 1)]
    names = [*saved.headings, *inputs]
    live = saved.fitted.stream()
    if not quiet:
        tell(f"Ready for {', '.join(names)}.")
    for frame, line in enumerate(sys.stdin):
        cells = numbers_of(line, frame + 1) if line.strip() else np.full(len(names), np.nan)
        if len(cells) != len(names):
            raise DataError(
                f"Line {frame + 1} of the input has {len(cells)} numbers, but {saved.path} takes "
                f"{len(names)}: {', '.join(names)}."
            )
        found = live.update(cells[: schema.features], cells[schema.features :])
        typer.echo(json.dumps({"frame": frame, **_answer(found, saved)}))


def numbers_of(line: str, number: int) -> np.ndarray:
    """The cells of the line with this number. An empty one is missing."""
    try:
        return np.array([float(cell.strip() or "nan") for cell in line.split(",")])
    except ValueError as error:
        raise DataError(f"Line {number} of the input must hold only numbers and commas: {error}") from None


def _answer(found: Posterior, saved: Saved) -> dict[str, Any]:
    """What `states --filtered` writes for the frame, and the likeliest state."""
    answer: dict[str, Any] = {}
    if found.probabilities is not None:
        answer["state"] = state = int(found.probabilities.argmax())
        if names := saved.choice.state_names:
            answer["label"] = names[state] if state < len(names) else ""
        answer["probabilities"] = found.probabilities.tolist()
    if found.mean is not None and found.covariance is not None:
        answer["latents"] = found.mean.tolist()
        answer["latent_sd"] = np.sqrt(np.diag(found.covariance)).tolist()
    return answer
