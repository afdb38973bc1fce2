"""How syllables relate: which look alike, and which follow which."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from scipy.cluster import hierarchy
from scipy.spatial import distance

from conjugax.behavior import Segmentation
from conjugax.report.plots.fonts import choose_fonts
from conjugax.report.run.charts import INK, house_style, palette
from conjugax.report.run.movement import trajectories, typical_movements
from conjugax.report.run.summary import COMMON

_ARROWS_A_SYLLABLE = 2
_RING_INCHES = 1.9  # so that the figure fits a phone
_LONGEST_TITLE = 28


def dendrogram(segmentation: Segmentation) -> Figure:
    """A tree of the common syllables, by the cosine distance between their typical trajectories.

    Args:
        segmentation: The syllables, as `behavior.segment` or `read_run` returns them.
    """
    numbers, tree = _clustered(segmentation)
    with house_style():
        axes = Figure((5, 1.1 + 0.2 * len(numbers)), layout="constrained").add_subplot()
        leaves = [0]
        if tree is not None:
            drawn = hierarchy.dendrogram(tree, no_plot=True)
            leaves = drawn["leaves"]
            for places, heights in zip(drawn["icoord"], drawn["dcoord"], strict=True):
                axes.plot(heights, (np.array(places) - 5) / 10, color=INK, linewidth=1.1)  # SciPy's leaves
        order = numbers[leaves]
        colours = syllable_colours(segmentation)[order]
        axes.scatter(np.zeros(len(order)), range(len(order)), 46, colours, zorder=3, clip_on=False)
        axes.set_yticks(range(len(order)), [title(segmentation, each) for each in order], parse_math=False)
        axes.set(xlabel="Cosine distance, by average linkage", xlim=(0, None), ylim=(len(order) - 0.4, -0.6))
        axes.tick_params("y", length=0, pad=8)
        axes.spines["left"].set_visible(False)
    return _figure_of(axes)


def transition_graph(segmentation: Segmentation) -> Figure:
    """The common syllables on a ring, in the dendrogram's order, joined by their most frequent transitions.

    A disc's area follows the syllable's share of the time, and an arrow's width the transition's count.

    Args:
        segmentation: The syllables, as `behavior.segment` or `read_run` returns them.
    """
    numbers, tree = _clustered(segmentation)
    order = numbers if tree is None else numbers[hierarchy.leaves_list(tree)]
    angles = np.pi / 2 - 2 * np.pi * (np.arange(len(order)) + 0.5) / len(order)
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    usage = segmentation.usage()[order]
    counts = segmentation.transitions()[np.ix_(order, order)]
    radii = min(13, 260 / len(order)) * np.sqrt(usage / usage.max())  # in points
    titles = [title(segmentation, each) for each in order]
    reach = 1.2 + 0.055 * max(map(len, titles))
    with house_style():
        axes = Figure((2 * reach * _RING_INCHES,) * 2).add_axes((0, 0, 1, 1))
        axes.scatter(
            places[:, 0], places[:, 1], (2 * radii) ** 2, syllable_colours(segmentation)[order], zorder=3
        )
        for start, end in _strongest(counts):
            strength = counts[start, end] / counts.max()
            arrow = FancyArrowPatch(
                places[start],
                places[end],
                arrowstyle="-|>",
                connectionstyle=f"arc3,rad={_bend(angles[start] - angles[end])}",
                shrinkA=radii[start] + 1,
                shrinkB=radii[end] + 2,
                mutation_scale=8 + 8 * strength,
                linewidth=0.4 + 3 * strength,
                color=str(0.68 - 0.45 * strength),
                joinstyle="miter",
                gid=f"from-{order[start]}-to-{order[end]}",
            )
            axes.add_patch(arrow)
        for text, angle, place in zip(titles, angles, places, strict=True):
            _label_outwards(axes, text, angle, place)
        axes.set(xlim=(-reach, reach), ylim=(-reach, reach))
        axes.set_axis_off()
    return _figure_of(axes)


def title(segmentation: Segmentation, syllable: int) -> str:
    """A syllable's number and any name, on one line that is short enough for a picture."""
    text = " ".join([str(syllable), *segmentation.names[syllable].split()])
    return text if len(text) <= _LONGEST_TITLE else text[: _LONGEST_TITLE - 1] + "…"


def syllable_colours(segmentation: Segmentation) -> np.ndarray:
    """The report's RGBA for each syllable, and then a clear one for -1."""
    movements = typical_movements(segmentation)
    speeds = [movements[n].speed if n in movements else 0 for n in range(len(segmentation.names))]
    return palette(np.array(speeds))


def _clustered(segmentation: Segmentation) -> tuple[np.ndarray, np.ndarray | None]:
    """The common syllables, and SciPy's linkage of them if there are several."""
    numbers = np.flatnonzero(segmentation.usage() >= COMMON)
    paths = trajectories(segmentation)
    if len(numbers) < 2:
        return numbers, None
    vectors = np.stack([paths[number].ravel() for number in numbers.tolist()])
    # Half the squared distance between unit vectors is the cosine distance, and is defined for a still point too.
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.finfo(vectors.dtype).tiny)
    distances = distance.pdist(vectors, "sqeuclidean") / 2
    return numbers, hierarchy.linkage(distances, "average", optimal_ordering=True)


def _strongest(counts: np.ndarray) -> list[tuple[int, int]]:
    """The most frequent transitions, and each syllable's likeliest successor, from the weakest up."""
    ranked = np.argsort(counts, axis=None, kind="stable")
    kept = np.zeros(counts.shape, bool)
    kept.flat[ranked[-_ARROWS_A_SYLLABLE * len(counts) :]] = True
    kept[np.arange(len(counts)), counts.argmax(1)] = True
    return [divmod(int(cell), len(counts)) for cell in ranked if kept.flat[cell] and counts.flat[cell]]


def _bend(turn: float) -> float:
    """Curves an arrow into the ring, clear of the discs between its ends, and more one way than its reverse."""
    is_clockwise = np.sin(turn) > 0
    closeness = np.cos(turn / 2) ** 6
    return 0.12 + 0.85 * closeness if is_clockwise else 0.03 - 0.45 * closeness


def _label_outwards(axes: Axes, text: str, angle: float, place: np.ndarray) -> None:
    on_left = place[0] < 0
    radial = not text.isdecimal()
    upright = np.degrees(angle) + 180 if on_left else np.degrees(angle)
    axes.annotate(
        text,
        (place[0], place[1]),
        (18 if radial else 26) * place,
        textcoords="offset points",
        rotation=upright if radial else 0,
        rotation_mode="anchor",
        ha=("right" if on_left else "left") if radial else "center",
        va="center",
        fontsize=12,
        parse_math=False,
    )


def _figure_of(axes: Axes) -> Figure:
    assert isinstance(axes.figure, Figure)
    choose_fonts(axes.figure)
    return axes.figure
