import numpy as np
import pytest
from matplotlib.patches import FancyArrowPatch

import conjugax as cx
from conjugax.errors import FileError, ModelError
from conjugax.graphs import DirectedGraph, UndirectedGraph, draw
from tests.manual import pages


def parts(figure):
    (axes,) = figure.axes
    texts = {text.get_text(): text for text in axes.texts}
    return texts, axes.findobj(FancyArrowPatch)


def test_arrows_point_down_and_names_stay_text(tmp_path):
    graph = DirectedGraph([("rain", "$^$"), ("hose", "$^$"), ("$^$", "slip"), ("rain", "slip")], ["alone"])
    texts, arrows = parts(draw(graph, tmp_path / "graph.svg", observed={"slip": "yes"}))
    assert len(arrows) == 4
    assert all(texts[a].get_position()[1] > texts[b].get_position()[1] for a, b in graph.edges)
    colours = {name: text.get_bbox_patch().get_facecolor() for name, text in texts.items()}
    assert colours["slip"] != colours["rain"] == colours["alone"]
    assert ">$^$<" in (tmp_path / "graph.svg").read_text("utf-8")
    with pytest.raises(FileError, match="format"):
        draw(graph, tmp_path / "graph.xyz")
    assert [path.name for path in tmp_path.iterdir()] == ["graph.svg"]


def test_no_two_variables_of_a_disconnected_graph_overlap():
    texts, _ = parts(draw(UndirectedGraph([(0, 1), (1, 2), (2, 0), (3, 4)], range(9))))
    boxes = [text.get_bbox_patch().get_window_extent() for text in texts.values()]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 9


def test_an_energy_is_drawn_as_its_blocks_and_factors():
    graph = UndirectedGraph.from_energy(cx.HMM(3))
    assert graph.separated("initial", "transition", given="states")
    assert not graph.separated("initial", "transition")
    params = {"initial": [1.0], "transition": [[1.0]], "means": [[0.0]], "covariances": np.ones((1, 1, 1))}
    texts, lines = parts(draw(cx.Fitted.from_params(cx.HMM(1), params)))
    assert texts.keys() >= {*graph.variables, "InitialState", "Transitions"}
    assert len(lines) >= 6
    with pytest.raises(ModelError, match="not a graph"):
        draw("hmm")


def test_the_manuals_examples_give_what_they_say(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = pages.python("docs/reference/graphs.md")
    assert page.rain["yes"] == pytest.approx(0.2 * (0.72 + 0.098) / (0.2 * 0.818 + 0.8 * 0.09))
    assert page.chains.marginals["rain"] == pytest.approx(page.rain, abs=0.02)
    assert page.cause == pytest.approx((3.8, 0.2))
    assert (tmp_path / "grass.svg").exists()
