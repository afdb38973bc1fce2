"""The page that shows the movies, and its figures."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.colors import to_hex

from conjugax.behavior import Segmentation
from conjugax.report.movie.footage import Footage
from conjugax.report.movie.grids import FIELD
from conjugax.report.pages import write_html
from conjugax.report.plots.fonts import save_figure
from conjugax.report.run.charts import house_style
from conjugax.report.run.relations import dendrogram, syllable_colours, transition_graph
from conjugax.report.run.summary import COMMON

INDEX = "index.html"
SKELETONS = "skeletons"
GRIDS = "grids"
OVERLAYS = "overlays"
FIGURES = "figures"


def write_index(
    segmentation: Segmentation, footage: Sequence[Footage], notes: Sequence[str], folder: Path
) -> None:
    """Writes the figures, and a page of them and of the movies that are already in `folder`."""
    _write_figures(segmentation, folder / FIGURES)
    usage = segmentation.usage()
    colours = syllable_colours(segmentation)
    preparation = segmentation.segmenter.preparation
    syllables = [
        {
            "number": number,
            "name": segmentation.names[number],
            "colour": to_hex(colours[number]),
            "usage": usage[number],
            "bouts": len(durations),
            "duration": durations.median(),
            "has_grid": (folder / GRIDS / f"{number}.mp4").exists(),
        }
        for number, durations in segmentation.bouts().groupby("syllable")["duration"]
    ]
    write_html(
        "movies.html",
        folder / INDEX,
        notes,
        syllables=syllables,
        overlays=[each for each in footage if (folder / OVERLAYS / f"{each.recordings[0]}.mp4").exists()],
        has_grids=any(each["has_grid"] for each in syllables),
        in_space=len(preparation.axes) == 3,
        front=preparation.keypoints[preparation.body.shape[:, 0].argmax()],
        common=COMMON,
        field=FIELD,
    )


def _write_figures(segmentation: Segmentation, folder: Path) -> None:
    folder.mkdir()
    with house_style():
        for name, draw in {"dendrogram": dendrogram, "transitions": transition_graph}.items():
            figure = draw(segmentation)
            save_figure(figure, folder / f"{name}.svg", metadata={"Date": None, "Creator": None})
            save_figure(figure, folder / f"{name}.png", dpi=200)
