"""Clusters of any shape, found as the parts of a neighbour graph that bottlenecks divide.

The likelihood cannot find them: several Gaussians tile a curved cluster as well as one that a decoder bends. So the
start settles which frames belong together, and lays the clusters too far apart in the latent for training to mix them.

The points are put in order along a slow mode of diffusion on the graph, as in spectral clustering. Each place in that
order is a cut, and its flux is the weight of the edges that cross it. Along one cluster the flux is level, or highest
in the middle, however the cluster is bent. Between two it dips. A dip that is too deep for chance divides the points,
and each side is searched in turn. The graph cannot place a cluster's sparse tail, whose nearest neighbours may be in
another cluster. So such points go last, to the cluster that points at them.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from conjugax.models.init.arrays import kmeans, principal_axes

_MOST_POINTS = 2048  # in the graph
_NEIGHBOURS = 30
_DECAY = 5.5  # the log of an edge's weight falls by this much from the nearest neighbour to the last
_FAINTEST = 1e-4  # of an edge's weight, so that every point is tied to some others
_MODES = 5
# Depths that chance passes in about one in fifty clusters, as simulated on curves, strips and blobs. With bandwidths
# of their own, points show deeper chance dips the thinner the cluster, so that depth is a + b / dimension.
_DEPTH_SHARED = 1.85
_DEPTH_OWN = 1.3, 2.0
_ITERATIONS = 8  # of the search for slow modes, and of the neighbours' vote
_PATCH = 10  # neighbours that show a cluster's direction at a point
_SPARSE = 3.0  # a stray's patch is this many times as wide as is typical of its cluster
_THINNEST = 0.1  # of a patch's width, in any direction
_APART = 10.0  # the least distance between two clusters' centres in the latent, in deviations

Graph: TypeAlias = scipy.sparse.csr_array


class Proposal(NamedTuple):
    codes: Float[np.ndarray, "frames M"]
    labels: Int[np.ndarray, " frames"]


class Bottleneck(NamedTuple):
    depth: float
    side: Bool[np.ndarray, " points"]


def propose_clusters(
    frames: Float[np.ndarray, "frames features"], size: int, most: int, rng: np.random.Generator
) -> Proposal | None:
    """Each frame's cluster, and codes of unit variance in which the clusters lie apart. None if there is only one."""
    labels = graph_clusters(frames, most, rng)
    if not labels.any():
        return None
    return Proposal(laid_apart(frames, labels, size, rng), labels)


def graph_clusters(
    frames: Float[np.ndarray, "frames features"], most: int, rng: np.random.Generator
) -> Int[np.ndarray, " frames"]:
    """A label for each frame, counted from 0, in at most this many clusters."""
    # A column's deviation would magnify one that is nearly always constant, such as a pixel at an edge.
    spans = np.ptp(frames, axis=0)
    frames = (frames - frames.mean(0)) / np.where(spans > 0, spans, 1)
    # Copies of one frame would be a cluster of their own.
    points = np.unique(frames[rng.permutation(len(frames))[:_MOST_POINTS]], axis=0)
    if most == 1 or len(points) <= _NEIGHBOURS:
        return np.zeros(len(frames), int)

    squares = _squared_distances(points, points)
    np.fill_diagonal(squares, np.inf)
    labels = np.zeros(len(points), int)
    for label, members in enumerate(_divide(squares, np.arange(len(points)), rng)):
        labels[members] = label
    labels = _vote(neighbour_graphs(squares)[0], labels, most)
    labels = place_strays(points, squares, labels)

    blocks = np.array_split(frames, len(frames) // _MOST_POINTS + 1)
    nearest = np.concatenate([_squared_distances(block, points).argmin(1) for block in blocks])
    return labels[nearest]


def neighbour_graphs(squares: Float[np.ndarray, "points points"]) -> tuple[Graph, Graph]:
    """Two graphs with Gaussian weights on the same edges. In both, a point's edges weigh 1 on average.

    In the first each point has its own bandwidth, so a sparse cluster counts as much as a dense one. In the second
    all share one, so that a valley of density is a bottleneck even where it is not empty. An edge is faint unless
    each end is a neighbour of the other, so that neither a stray point nor a hub bridges two clusters.
    """
    count = len(squares)
    neighbours = np.argpartition(squares, _NEIGHBOURS - 1, 1)[:, :_NEIGHBOURS]
    near = np.take_along_axis(squares, neighbours, 1)
    beyond_nearest = near - near.min(1, keepdims=True)
    tiny = np.finfo(float).eps

    def directed(weights: Float[np.ndarray, "points neighbours"]) -> Graph:
        starts = _NEIGHBOURS * np.arange(count + 1)
        return Graph((weights.ravel(), neighbours.flatten(), starts), (count, count))

    def graph(reach: Float[np.ndarray, "points neighbours"]) -> Graph:
        halves = directed(np.exp(-_DECAY * reach / 2))
        faint = directed(np.full(reach.shape, _FAINTEST))
        edges = halves * halves.T + faint + faint.T
        return edges * (count / edges.sum())

    own = beyond_nearest / (beyond_nearest.max(1, keepdims=True) + tiny)
    shared = near / (np.median(near.max(1)) + tiny)
    return graph(own), graph(shared)


def intrinsic_dimension(squares: Float[np.ndarray, "points points"]) -> float:
    """From how much further the last neighbour is than the middle one, since a ball's count goes as r ** dimension."""
    middle, last = np.sort(squares, 1)[:, [_NEIGHBOURS // 2 - 1, _NEIGHBOURS - 1]].sum(0)
    return 2 * np.log(2) / np.log(max(last / middle, 1.01))


class Diffusion:
    """A random walk on a graph, with its Laplacian factorised."""

    def __init__(self, graph: Graph) -> None:
        self.degrees = graph.sum(1)
        self.laplacian = scipy.sparse.diags_array(self.degrees + _FAINTEST / 10) - graph
        options = {"SymmetricMode": True}
        self.factors = scipy.sparse.linalg.splu(self.laplacian.tocsc(), "MMD_AT_PLUS_A", options=options)

    def steady(self, sources: Float[np.ndarray, "points count"]) -> Float[np.ndarray, "points count"]:
        """The steady concentrations, if each column's points above its mean are sources and the rest are sinks."""
        balanced = sources - self.degrees @ sources / self.degrees.sum()
        return self.factors.solve(self.degrees[:, None] * balanced)

    def slow_modes(self, rng: np.random.Generator) -> Float[np.ndarray, "points modes"]:
        """The slowest eigenvectors but the constant one, by inverse subspace iteration.

        Lanczos's method would miss some, since a graph in several pieces has a repeated eigenvalue.
        """
        basis = rng.standard_normal((len(self.degrees), 2 * _MODES))
        for _ in range(_ITERATIONS):
            basis = np.linalg.qr(self.steady(basis)).Q
        _, mixtures = scipy.linalg.eigh(basis.T @ (self.laplacian @ basis), basis.T * self.degrees @ basis)
        return basis @ mixtures[:, :_MODES]


def narrowest(graph: Graph, total: int, rng: np.random.Generator) -> Bottleneck:
    """The deepest cut that any of the slow modes leads to.

    A mode that folds back on itself passes through a cluster several times, which makes a single crossing look like
    a dip. So each mode's cut is judged afresh, in the order of the flow from its one side to its other.
    """
    diffusion = Diffusion(graph)
    sides = [deepest_cut(graph, mode, total).side for mode in diffusion.slow_modes(rng).T]
    flows = diffusion.steady(np.column_stack(sides).astype(float))
    return max((deepest_cut(graph, flow, total) for flow in flows.T), key=lambda cut: cut.depth)


def deepest_cut(graph: Graph, mode: Float[np.ndarray, " points"], total: int) -> Bottleneck:
    """The place along a mode where the flux falls furthest below its mean on both sides.

    Flux is like a count, so its square root has about the same noise at every level. The deepest of many chance dips
    grows as the root of the log of their number. So the depth is divided by that, for the number of cuts through
    separate neighbourhoods that the `total` of points has room for.
    """
    count = len(mode)
    ranks = np.argsort(np.argsort(mode))
    edges = graph.tocoo()
    net = np.bincount(ranks[edges.row], edges.data * np.sign(ranks[edges.col] - ranks[edges.row]), count)
    flux = np.maximum(np.cumsum(net)[:-1], 0)

    cuts = np.arange(1, count)
    before = np.cumsum(flux) / cuts
    after = (np.cumsum(flux[::-1]) / cuts)[::-1]
    dips = 2 * (np.sqrt(np.minimum(before, after)) - np.sqrt(flux))
    chances = total / (_NEIGHBOURS * flux.mean())
    return Bottleneck(dips.max() / np.sqrt(np.log(2 + chances)), ranks <= dips.argmax())


def _divide(
    squares: Float[np.ndarray, "points points"], members: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """These points, in parts that have no bottleneck."""
    if len(members) <= _NEIGHBOURS:
        return [members]
    within = squares[np.ix_(members, members)]
    needed = _DEPTH_OWN[0] + _DEPTH_OWN[1] / intrinsic_dimension(within), _DEPTH_SHARED
    for graph, least in zip(neighbour_graphs(within), needed, strict=True):
        depth, side = narrowest(graph, len(squares), rng)
        if depth > least:
            return _divide(squares, members[side], rng) + _divide(squares, members[~side], rng)
    return [members]


def _vote(graph: Graph, labels: Int[np.ndarray, " points"], most: int) -> Int[np.ndarray, " points"]:
    """Each point follows its neighbours. While clusters are too many, the smallest joins the one it is most tied to."""
    for _ in range(_ITERATIONS):
        labels = np.argmax(graph @ np.eye(labels.max() + 1)[labels], 1)
    while True:
        _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        if len(sizes) <= most:
            return labels
        smallest = labels == sizes.argmin()
        ties = np.bincount(labels, graph @ smallest.astype(float))
        ties[sizes.argmin()] = -1
        labels[smallest] = ties.argmax()


def place_strays(
    points: Float[np.ndarray, "points features"],
    squares: Float[np.ndarray, "points points"],
    labels: Int[np.ndarray, " points"],
) -> Int[np.ndarray, " points"]:
    """The labels, after the clusters have lost their sparsest points and grown back along their own directions.

    The strays that fit a cluster best join it first, so a tail is followed outwards around its bend.
    """
    reach = np.partition(squares, _PATCH - 1, 1)[:, _PATCH - 1]
    typical = np.array([np.median(reach[labels == label]) for label in range(labels.max() + 1)])
    labels = np.where(reach > _SPARSE**2 * typical[labels], -1, labels)
    while len(strays := np.flatnonzero(labels < 0)):
        ridges = _THINNEST**2 * reach[strays]
        costs = np.empty((len(strays), len(typical)))
        for label in range(len(typical)):
            members = np.flatnonzero(labels == label)
            patches = members[np.argsort(squares[np.ix_(strays, members)], 1)[:, :_PATCH]]
            costs[:, label] = ridges * _misfit(points[strays], points[patches], ridges)
        surest = np.argsort(costs.min(1))[: 1 + len(strays) // 4]
        labels[strays[surest]] = costs[surest].argmin(1)
    return labels


def _misfit(
    points: Float[np.ndarray, "points features"],
    patches: Float[np.ndarray, "points neighbours features"],
    ridges: Float[np.ndarray, " points"],
) -> Float[np.ndarray, " points"]:
    """Each point's squared Mahalanobis distance from its patch, whose covariance has this ridge added."""
    centres = patches.mean(1)
    offsets = points - centres
    _, lengths, axes = np.linalg.svd(patches - centres[:, None], full_matrices=False)
    variances = lengths**2 / patches.shape[1]
    along = (axes @ offsets[..., None])[..., 0]
    explained = np.sum(along**2 * variances / (variances + ridges[:, None]), 1)
    return (np.sum(offsets**2, 1) - explained) / ridges


def laid_apart(
    frames: Float[np.ndarray, "frames features"], labels: np.ndarray, size: int, rng: np.random.Generator
) -> Float[np.ndarray, "frames M"]:
    """Each frame's principal components about its cluster's mean, around one of some evenly spread centres."""
    frames = frames - frames.mean(0)
    scores = frames @ principal_axes(frames.T @ frames, size)[1]
    means = _means(scores, labels)
    within = scores - means[labels]
    within /= np.sqrt(_means(within**2, labels).max(1))[labels, None]

    cloud = rng.standard_normal((_MOST_POINTS, scores.shape[1]))
    centres = _means(cloud, kmeans(cloud, len(means), rng))
    # The nearer each cluster stays to where it was, the less the networks have to learn.
    centres = centres[scipy.optimize.linear_sum_assignment(means @ centres.T, maximize=True)[1]]
    codes = within + centres[labels] * _APART / scipy.spatial.distance.pdist(centres).min()
    codes -= codes.mean(0)
    return codes / codes.std()


def _means(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.stack([rows[labels == label].mean(0) for label in range(labels.max() + 1)])


def _squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.maximum(np.sum(rows**2, 1)[:, None] + np.sum(others**2, 1) - 2 * rows @ others.T, 0)
