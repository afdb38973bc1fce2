"""All the marginals of a network for new evidence, against pgmpy. Run: python -m benchmarks.graphs FOLDER [NAME...]

FOLDER holds `bif/*.bif` and `uai/*.uai`. pgmpy is timed in two ways, and the ratio uses the quicker: one variable
elimination for each unobserved variable, and one for them all with `joint=False`, where that fits in memory.
"""

import statistics
import sys
import time
import warnings
from pathlib import Path

import numpy as np

import conjugax as cx
from benchmarks.timing import print_header, print_machine, print_row

SETS = 20
OBSERVED = 0.2  # of the variables
MOST_JOINT = 1e7  # entries in the table that `joint=False` forms


def clocked(function, *args):
    start = time.perf_counter()
    return function(*args), time.perf_counter() - start


def evidence_sets(net):
    """Each observes other variables, at the values of one draw, so that it is possible."""
    rng, count = np.random.default_rng(0), round(OBSERVED * len(net.variables))
    return [
        row.iloc[rng.choice(len(row), count, replace=False)].to_dict()
        for _, row in net.sample(SETS + 1).iterrows()
    ]


def largest_difference(marginals, factors):
    return max(
        abs(marginals[name][state] - value / factor.values.sum())
        for name, factor in factors.items()
        for state, value in zip(factor.state_names[name], factor.values, strict=True)
    )


def bayesian(path):
    from pgmpy.inference import VariableElimination
    from pgmpy.readwrite import BIFReader

    model = BIFReader(str(path)).get_model()
    first, *later = evidence_sets(cx.graphs.BayesianNetwork.from_pgmpy(model, max_cost=1e9))
    net, peer = cx.graphs.BayesianNetwork.from_pgmpy(model), VariableElimination(model)

    def one_by_one(names, evidence):
        return {name: peer.query([name], evidence, show_progress=False) for name in names}

    def together(names, evidence):
        return peer.query(names, evidence, joint=False, show_progress=False)

    _, planning = clocked(net.marginals, first)
    ours = [clocked(net.marginals, evidence) for evidence in later]
    theirs, differences = [], []
    for evidence, (marginals, _) in zip(later, ours, strict=True):
        names = [name for name in net.variables if name not in evidence]
        small = np.prod([float(len(net.states[name])) for name in names]) <= MOST_JOINT
        answers = [clocked(way, names, evidence) for way in (one_by_one, together)[: 1 + small]]
        theirs.append(min(seconds for _, seconds in answers))
        differences.append(largest_difference(marginals, answers[0][0]))
    report(
        path,
        net,
        planning,
        statistics.median(s for _, s in ours),
        statistics.median(theirs),
        max(differences),
    )


def markov(path):
    """pgmpy's reader fails on these files, so it is given our tables. It is timed on three variables, and scaled."""
    from pgmpy.factors.discrete import DiscreteFactor
    from pgmpy.inference import VariableElimination
    from pgmpy.models import DiscreteMarkovNetwork

    source, evidence = cx.graphs.read_uai(path, max_cost=1e9), cx.graphs.read_uai_evidence(f"{path}.evid")
    model = DiscreteMarkovNetwork(source.edges)
    model.add_nodes_from(source.variables)
    for scope, log in zip(source.scopes, source.log_tables, strict=True):
        model.add_factors(DiscreteFactor(list(scope), log.shape, np.exp(log - log.max())))
    net, peer = cx.graphs.MarkovNetwork.from_pgmpy(model), VariableElimination(model)

    _, planning = clocked(net.marginals, evidence_sets(source)[0])
    answers = [clocked(net.marginals, evidence) for _ in range(SETS)]
    names = [name for name in net.variables if name not in evidence]
    peers = {
        name: clocked(lambda name: peer.query([name], evidence, show_progress=False), name)
        for name in names[:: len(names) // 3 + 1]
    }
    difference = largest_difference(answers[0][0], {name: factor for name, (factor, _) in peers.items()})
    theirs = len(names) * statistics.mean(seconds for _, seconds in peers.values())
    report(path, net, planning, statistics.median(seconds for _, seconds in answers), theirs, difference)


def report(path, net, first, ours, theirs, difference):
    times = f"{1e3 * first:,.1f}", f"{1e3 * ours:,.2f}", f"{1e3 * theirs:,.1f}", f"{theirs / ours:,.0f}"
    print_row(path.stem, len(net.variables), f"{net.cost:,}", *times, f"{difference:.0e}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)  # pgmpy's, about its own modules
    folder, *chosen = sys.argv[1:]
    print_machine()
    print_header(
        "Network",
        "Variables",
        "Cost",
        "First call, ms",
        "Later calls, ms",
        "pgmpy, ms",
        "Ratio",
        "Largest difference",
    )
    for pattern, measure in (("bif/*.bif", bayesian), ("uai/*.uai", markov)):
        for path in sorted(Path(folder).glob(pattern)):
            if not chosen or path.stem in chosen:
                measure(path)
