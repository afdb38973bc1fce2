"""The clusters of a neighbour graph, against the labels that made the points."""

import numpy as np
import pytest
import scipy
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score

import conjugax as cx
from conjugax.models.autoencoders.neighbours import (
    Diffusion,
    deepest_cut,
    graph_clusters,
    intrinsic_dimension,
    neighbour_graphs,
    place_strays,
    propose_clusters,
)


def random():
    return np.random.default_rng(0)


def blobs(centres, sizes, deviations=1.0):
    return datasets.make_blobs(sizes, centers=centres, cluster_std=deviations, random_state=0)


def squares_of(points):
    squares = scipy.spatial.distance.cdist(points, points, "sqeuclidean")
    np.fill_diagonal(squares, np.inf)
    return squares


CLUSTERED = {
    "moons": (datasets.make_moons(500, noise=0.1, random_state=0), 0.95),
    "rings": (datasets.make_circles(500, noise=0.05, factor=0.5, random_state=0), 0.95),
    "pinwheel": (cx.simulate.pinwheel(twist=0.5), 0.95),
    "unequal sizes": (blobs([[0, 0], [8, 0], [4, 7]], [400, 100, 30]), 0.95),
    "unequal spreads": (
        blobs([[0, 0], [14, 0], [7, 12], [7, 15]], [100, 100, 200, 200], [2, 2, 0.4, 0.4]),
        0.95,
    ),
    "overlapping": (blobs([[0, 0], [4.5, 0]], [250, 250]), 0.85),
    "fifty columns": (
        blobs(5 * np.eye(50)[:4] @ scipy.stats.ortho_group.rvs(50, random_state=0), [100] * 4),
        0.9,
    ),
}


@pytest.mark.parametrize("name", CLUSTERED)
def test_clusters_and_their_number_are_found(name):
    (points, truth), least = CLUSTERED[name]
    labels = graph_clusters(points, 10, random())
    assert set(labels) == set(truth)
    assert adjusted_rand_score(truth, labels) > least


@pytest.mark.parametrize(
    "points",
    [
        random().standard_normal((400, 1)),
        random().standard_normal((400, 2)),
        random().standard_normal((60, 5)),
        random().standard_normal((300, 20)),
        random().standard_t(3, (400, 3)),
        random().uniform(size=(400, 2)),
        random().poisson(4, (600, 2)).astype(float),
        np.ones((100, 2)),
        np.arange(10.0).reshape(5, 2),
    ],
)
def test_points_without_clusters_get_no_proposal(points):
    assert propose_clusters(points, 2, 10, random()) is None


@pytest.mark.parametrize("seed", range(200, 204))
def test_the_sparse_tail_of_a_twisted_arm_stays_with_it(seed):
    points, truth = cx.simulate.pinwheel(twist=0.5, seed=seed)
    assert adjusted_rand_score(truth, graph_clusters(points, 10, random())) > 0.95


def test_strays_join_the_line_that_points_at_them_and_not_the_nearer_one():
    along = np.linspace(0, 1, 200)
    short, long = np.column_stack([along, 0 * along]), np.column_stack([2 * along, 0 * along + 0.3])
    points = np.vstack([short, long, [[1.25, 0], [1.6, 0], [2, 0]]])
    given = np.repeat([0, 1], [200, 203])
    assert list(place_strays(points, squares_of(points), given)) == [*given[:400], 0, 0, 0]


def test_the_units_of_a_column_and_a_constant_one_do_not_matter():
    (points, _), _ = CLUSTERED["moons"]
    other = np.column_stack([points * [1e4, 1e-3] + 7, np.ones(len(points))])
    assert adjusted_rand_score(graph_clusters(points, 5, random()), graph_clusters(other, 5, random())) == 1


def test_frames_beyond_the_graph_take_their_neighbours_labels():
    points, truth = datasets.make_moons(6000, noise=0.07, random_state=0)
    assert adjusted_rand_score(truth, graph_clusters(points, 10, random())) > 0.99


def test_the_smallest_cluster_joins_its_neighbour_when_there_are_too_many():
    points, truth = blobs([[0, 0], [30, 30], [36, 30]], [200, 200, 60])
    assert adjusted_rand_score(np.minimum(truth, 1), graph_clusters(points, 2, random())) == 1


@pytest.mark.parametrize("size", [1, 2, 3])
def test_the_codes_of_concentric_rings_lie_apart(size):
    (points, truth), _ = CLUSTERED["rings"]
    codes, _ = propose_clusters(points, size, 10, random())
    assert codes.shape == (len(points), min(size, 2))
    assert np.allclose([codes.mean(), codes.std()], [0, 1])
    inner, outer = codes[truth == 1], codes[truth == 0]
    assert scipy.spatial.distance.cdist(inner, outer).min() > 3 * inner.std(0).max()


def test_the_slowest_mode_is_that_of_dense_algebra():
    graph, _ = neighbour_graphs(squares_of(random().uniform(size=(150, 2)) * [3, 1]))
    degrees = np.diag(graph.sum(1))
    exact = scipy.linalg.eigh(degrees - graph.toarray(), degrees)[1][:, 1]
    assert abs(np.corrcoef(Diffusion(graph).slow_modes(random())[:, 0], exact)[0, 1]) > 0.999


def test_the_deepest_cut_is_that_of_enumeration():
    points, _ = blobs([[0, 0], [4, 0]], [50, 70])
    _, graph = neighbour_graphs(squares_of(points))
    sides = [points[:, 0] <= place for place in np.sort(points[:, 0])[:-1]]
    flux = np.array([graph.toarray()[side][:, ~side].sum() for side in sides])
    dips = [
        min(flux[: cut + 1].mean(), flux[cut:].mean()) ** 0.5 - flux[cut] ** 0.5 for cut in range(len(flux))
    ]
    assert np.array_equal(deepest_cut(graph, points[:, 0], len(points)).side, sides[np.argmax(dips)])


@pytest.mark.parametrize("dimension", [1, 2, 4])
def test_the_dimension_of_a_sphere_is_found(dimension):
    points = random().standard_normal((500, dimension + 1))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    assert intrinsic_dimension(squares_of(points)) == pytest.approx(dimension, rel=0.1)
