"""`conjugax filters`."""

from conjugax.cli.models.options import Figure, Model, Shape
from conjugax.cli.models.wording import blaming
from conjugax.cli.options import Quiet, picture_shape
from conjugax.cli.outputs import writing


def filters(model: Model, output: Figure, shape: Shape = None, quiet: Quiet = False) -> None:
    """Draw what each hidden unit of a sigmoid belief network adds to a picture."""
    from conjugax.cli.models.saved import Saved
    from conjugax.report import plots

    saved = Saved.load(model)
    with writing([output], [model]):
        with blaming(str(model)):
            figure = plots.filters(saved.fitted, shape=picture_shape(shape) or saved.picture)
        plots.save(figure, output)
