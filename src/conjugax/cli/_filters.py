"""`conjugax filters`."""

from conjugax.cli._model_options import Figure, Model, Shape, check_outputs, whole_numbers
from conjugax.cli._wording import reworded


def filters(model: Model, output: Figure, shape: Shape = None) -> None:
    """Draw what each hidden unit of a sigmoid belief network adds to a picture."""
    from conjugax.cli._query import Saved
    from conjugax.report import plots

    saved = Saved.load(model)
    check_outputs([output], [model])
    with reworded(files=str(model)):
        figure = plots.filters(saved.fitted, shape=whole_numbers(shape, "--shape") or saved.picture)
    plots.save(figure, output)
