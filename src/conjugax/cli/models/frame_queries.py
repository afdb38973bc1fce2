"""`conjugax predict`, `encode` and `reconstruct`, which differ only in the query that they put to each frame."""

from collections.abc import Callable
from typing import Any

from conjugax.cli.models.options import Columns, Files, Inputs, Model, Noise, Output, Samples, Variable
from conjugax.cli.options import Quiet, Seed
from conjugax.cli.outputs import writing
from conjugax.cli.scale_options import Memory


def _command(query: str, key: str, summary: str, heading: str | None = None) -> Callable[..., None]:
    """The command for a method of `Fitted`.

    Args:
        key: the name of its answers in a .npz file.
        heading: that of their numbered columns, unless they have the data's.
    """

    def command(
        model: Model,
        files: Files,
        output: Output = None,
        variable: Variable = None,
        columns: Columns = None,
        inputs: Inputs = None,
        noise: Noise = None,
        samples: Samples = None,
        memory: Memory = None,
        seed: Seed = 0,
        quiet: Quiet = False,
    ) -> None:
        from conjugax.cli.models.fields import numbered
        from conjugax.cli.models.saved import Saved
        from conjugax.io.tables.write import Field, Results

        saved = Saved.load(model)
        data = saved.read(files, variable, columns, inputs, noise, memory=memory)
        with writing([output], [model, *data.files]):

            def ask(**arguments: Any) -> dict[str, Field]:
                answers = getattr(saved.fitted, query)(**arguments)
                return {key: numbered(heading, answers) if heading else Field(answers, data.headings)}

            fields = data.answers(ask, quiet, samples=samples, seed=seed)
            Results(data.names, data.index, fields, None if heading else data.columns).write(output)

    command.__name__ = query
    command.__doc__ = summary
    return command


predict = _command(
    "predict", "predictions", "Give each frame's expected value, from only the frames before it."
)
encode = _command(
    "encode",
    "codes",
    "Give each frame's code: its latents, or else its states' probabilities.",
    heading="code",
)
reconstruct = _command(
    "reconstruct",
    "reconstructions",
    "Denoise the data: give each frame's expected value from its own latents.",
)
