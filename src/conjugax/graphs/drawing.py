"""Pictures of graphs, and of energies as factor graphs."""

import functools
import math
import os
import textwrap
from collections.abc import Mapping
from typing import Any

import matplotlib
import networkx as nx
import numpy as np
import scipy.spatial
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

from conjugax.energy.energy import Energy
from conjugax.energy.terms import Factor, Prior
from conjugax.errors import FileError, ModelError
from conjugax.graphs.names import Name, Names, as_variables, require_variable
from conjugax.graphs.structure import AbstractGraph, as_energy, terms
from conjugax.runtime.atomic import replacing

Positions = Mapping[Name, Any]

_INK = "#22303c"
_BOXES = {
    "variable": {"boxstyle": "round,pad=0.45,rounding_size=0.9", "facecolor": "white"},
    "observed": {"boxstyle": "round,pad=0.45,rounding_size=0.9", "facecolor": "#c5ccd3"},
    "global": {"boxstyle": "round,pad=0.45,rounding_size=0.9", "facecolor": "#d6e8f7"},
    "factor": {"boxstyle": "square,pad=0.35", "facecolor": _INK},
}
_MOST_INCHES = 40
_MOST_EXACT_LAYOUT = 400  # nodes


def draw(
    source: Any,
    path: str | os.PathLike[str] | None = None,
    *,
    observed: Names = (),
    positions: Positions | None = None,
) -> Figure:
    """A Matplotlib figure, which pyplot does not manage, of a graph, a network, an energy, a model or a fit.

    An energy is drawn as a factor graph: global blocks in blue at the top, then the factors as dark boxes, then the
    local blocks.

    Args:
        source: what to draw.
        path: where to save it too, in the format of its suffix.
        observed: variables to shade; a dictionary of evidence will do.
        positions: (x, y) for every variable, in place of the automatic layout.
    """
    graph = source.graph if isinstance(source, AbstractGraph) else _factor_graph(as_energy(source))
    if not len(graph):
        raise ModelError("The graph has no variables to draw.")
    shaded = set(as_variables(observed, graph))
    labels = {node: _wrapped(graph.nodes[node].get("label", str(node))) for node in graph}
    if positions is None:
        positions = _layout(graph)
    for node in graph:
        require_variable(node, positions)
    points = np.array([positions[node] for node in graph], float)

    # A unit of the layout is the distance between neighbours, and must hold the longest label.
    longest = max(len(line) for label in labels.values() for line in label.splitlines() or [""])
    inches = (np.ptp(points, axis=0) + 1) * [max(0.8, 0.085 * longest + 0.35), 0.9]
    shrink = min(1, _MOST_INCHES / inches.max())
    figure = Figure(figsize=tuple(np.maximum(inches * shrink, 1)))
    axes = figure.add_axes((0, 0, 1, 1))
    left, bottom = points.min(0) - 0.5
    right, top = points.max(0) + 0.5
    axes.set(xlim=(left, right), ylim=(bottom, top))
    axes.set_axis_off()

    boxes = {}
    for node, (x, y) in zip(graph, points, strict=True):
        kind = "observed" if node in shaded else graph.nodes[node].get("kind", "variable")
        style: dict[str, Any] = {
            "size": 9 * shrink,
            "color": "white" if kind == "factor" else _INK,
            "ha": "center",
            "va": "center",
        }
        box = {"edgecolor": _INK, "linewidth": shrink, **_BOXES[kind]}
        boxes[node] = axes.text(x, y, labels[node], bbox=box, parse_math=False, usetex=False, **style)
    figure.draw_without_rendering()  # sizes the boxes, at whose edges the arrows stop
    for ends in graph.edges:
        first, second = (boxes[node] for node in ends)
        rise = abs(first.get_position()[1] - second.get_position()[1])
        # A straight arrow that skips a layer could pass behind a third variable, and seem to touch it.
        bend = 0.15 if graph.is_directed() and rise > 1.5 else 0
        arrow = FancyArrowPatch(
            first.get_position(),
            second.get_position(),
            patchA=first.get_bbox_patch() if graph.is_directed() else None,
            patchB=second.get_bbox_patch() if graph.is_directed() else None,
            arrowstyle="-|>" if graph.is_directed() else "-",
            connectionstyle=f"arc3,rad={bend}",
            mutation_scale=11 * shrink,
            color=_INK,
            linewidth=0.9 * shrink,
        )
        axes.add_artist(arrow).set_zorder(4 if graph.is_directed() else 1)
    if path is not None:
        _save(figure, path)
    return figure


def _factor_graph(energy: Energy) -> nx.Graph:
    graph = nx.Graph()
    for name in energy.order:
        shared = name in energy.globals
        graph.add_node(name, kind="global" if shared else "variable", layer=0 if shared else 2)
    for number, term in enumerate(terms(energy)):
        graph.add_node(("factor", number), kind="factor", layer=1, label=_title(term))
        graph.add_edges_from((("factor", number), name) for name in term.blocks)
    return graph


def _title(term: Any) -> str:
    """The name of a factor's function, if it has one, or else of its class."""
    function = term.function if isinstance(term, Factor | Prior) else None
    function = function.func if isinstance(function, functools.partial) else function
    name = getattr(function, "__name__", "")
    return name.lstrip("_") if name.isidentifier() else type(term).__name__


def _wrapped(label: str) -> str:
    return textwrap.fill(label, 18)


def _layout(graph: nx.Graph) -> Positions:
    if graph.is_directed():
        depths = {node: depth for depth, row in enumerate(nx.topological_generations(graph)) for node in row}
        for node in graph:  # a root sits just above its first child, and not at the top
            if not graph.in_degree(node):
                depths[node] = min((depths[child] for child in graph[node]), default=1) - 1
        return _layered(graph.to_undirected(), depths)
    if layers := nx.get_node_attributes(graph, "layer"):
        return _layered(graph, layers)
    positions: dict[Name, np.ndarray] = {}
    corner = np.zeros(2)
    height = 0.0
    room = 1.5 * math.sqrt(len(graph))
    for part in sorted(nx.connected_components(graph), key=len, reverse=True):  # packed in rows
        nodes = [node for node in graph if node in part]
        points = _spread_out(nx.relabel_nodes(graph.subgraph(part), {n: i for i, n in enumerate(nodes)}))
        if corner[0] > room:
            corner = np.array([0, corner[1] + height + 1])
            height = 0.0
        positions.update(zip(nodes, (corner + points - points.min(0)) * [1, -1], strict=True))
        corner = np.add(corner, [np.ptp(points[:, 0]) + 1, 0])
        height = max(height, np.ptp(points[:, 1]))
    return positions


def _spread_out(graph: nx.Graph) -> np.ndarray:
    """Points for a connected graph on 0, 1, ..., with room for a label between most of them."""
    if len(graph) == 1:
        return np.zeros((1, 2))
    found = (
        nx.kamada_kawai_layout(graph) if len(graph) <= _MOST_EXACT_LAYOUT else nx.spring_layout(graph, seed=0)
    )
    points = np.array([found[node] for node in range(len(graph))])
    gaps = scipy.spatial.KDTree(points).query(points, 2)[0][:, 1]
    return points / max(np.median(gaps), 0.01)


def _layered(graph: nx.Graph, depths: Mapping[Name, int]) -> Positions:
    """Rows from the top down, each sorted by where its neighbours lie, so that few edges cross."""
    rows = [[node for node in graph if depths[node] == depth] for depth in sorted(set(depths.values()))]
    across = {node: place - (len(row) - 1) / 2 for row in rows for place, node in enumerate(row)}
    for row in 4 * (rows + rows[::-1]):
        row.sort(key=lambda node: np.mean([across[other] for other in graph[node] or [node]]))
        across.update({node: place - (len(row) - 1) / 2 for place, node in enumerate(row)})
    return {node: (across[node], -depth) for depth, row in enumerate(rows) for node in row}


def _save(figure: Figure, path: str | os.PathLike[str]) -> None:
    with replacing(path) as temporary, matplotlib.rc_context({"svg.fonttype": "none"}):
        if temporary.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
            raise FileError(f"{path}: end the name with the format to write, such as .png, .svg or .pdf.")
        figure.savefig(temporary, dpi=150)
