"""Networks from pgmpy and from UAI files."""

import numpy as np
import opt_einsum
import pytest

from conjugax.errors import FileError, ModelError
from conjugax.graphs import (
    BayesianNetwork,
    DirectedGraph,
    GaussianBayesianNetwork,
    MarkovNetwork,
    read_uai,
    read_uai_evidence,
)

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # pgmpy's, about its own modules


def test_marginals_match_pgmpys_on_a_public_network(shared_data):
    from pgmpy.inference import VariableElimination
    from pgmpy.readwrite import BIFReader

    model = BIFReader(str(shared_data / "graphs/bif/insurance.bif")).get_model()
    net, peer = BayesianNetwork.from_pgmpy(model), VariableElimination(model)
    evidence = net.sample(1).iloc[0, ::5].to_dict()
    marginals = net.marginals(evidence)
    for name in marginals.keys() - evidence.keys():
        factor = peer.query([name], evidence, show_progress=False)
        wanted = dict(zip(factor.state_names[name], factor.values, strict=True))
        assert marginals[name] == pytest.approx(wanted, abs=1e-6)
        assert net.markov_blanket(name) == set(model.get_markov_blanket(name))


def test_each_of_pgmpys_tables_keeps_its_own_orders():
    from pgmpy.factors.continuous import LinearGaussianCPD
    from pgmpy.factors.discrete import DiscreteFactor, TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork, DiscreteMarkovNetwork, LinearGaussianBayesianNetwork

    model = DiscreteBayesianNetwork([("a", "c"), ("b", "c")])
    with pytest.raises(ModelError, match=r"no table for 'a'.*DirectedGraph"):
        BayesianNetwork.from_pgmpy(model)
    assert DirectedGraph(model).d_separated("a", "b")
    chances = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
    names = {"c": ["no", "yes"], "b": [2, 0, 1], "a": ["low", "high"]}
    model.add_cpds(
        TabularCPD("c", 2, [1 - chances, chances], ["b", "a"], [3, 2], state_names=names),
        TabularCPD("a", 2, [[0.5], [0.5]], state_names={"a": ["high", "low"]}),
        TabularCPD("b", 3, [[0.2], [0.3], [0.5]]),
    )
    net = BayesianNetwork.from_pgmpy(model)
    assert net.marginals({"a": "high", "b": 0})["c"]["yes"] == pytest.approx(0.4)
    with pytest.raises(ModelError, match="to_undirected"):
        MarkovNetwork.from_pgmpy(model)

    model = DiscreteMarkovNetwork([("a", "b"), ("b", "c")])
    pair = DiscreteFactor(["b", "a"], [2, 2], [1, 2, 3, 4], {"a": ["x", "y"], "b": ["p", "q"]})
    alone = DiscreteFactor(["a"], [2], [10, 1], {"a": ["y", "x"]})
    model.add_factors(pair, alone, alone, DiscreteFactor(["c"], [2], [1, 1]))
    net = MarkovNetwork.from_pgmpy(model)
    assert net.log_normalizer({"b": "q"}) == pytest.approx(np.log(2 * (3 + 400)))
    assert net.markov_blanket("b") == {"a", "c"}
    model = DiscreteMarkovNetwork([("a", "b")])
    model.add_factors(pair)
    for other in model.to_factor_graph(), model.to_junction_tree():
        assert MarkovNetwork.from_pgmpy(other).log_normalizer() == pytest.approx(np.log(10))

    model = LinearGaussianBayesianNetwork([("x", "y")])
    model.add_cpds(LinearGaussianCPD("x", [1], 2), LinearGaussianCPD("y", [-1, 3], 0.5, ["x"]))
    net, (mean, covariance) = GaussianBayesianNetwork.from_pgmpy(model), model.to_joint_gaussian()
    np.testing.assert_allclose(net.mean, mean)
    np.testing.assert_allclose(net.covariance, covariance)


@pytest.mark.parametrize("name", ["Grids_12", "Promedus_24"])
def test_public_uai_networks_agree_with_einsum(name, shared_data):
    net = read_uai(path := shared_data / f"graphs/uai/{name}.uai")
    evidence, operands, shift = read_uai_evidence(f"{path}.evid"), [], 0
    for scope, log in zip(net.scopes, net.log_tables, strict=True):
        operands += [np.exp(log - log.max()), scope]
        shift += log.max()
    for variable, state in evidence.items():
        operands += [np.eye(2)[state], [variable]]
    assert net.log_normalizer(evidence) == pytest.approx(shift + np.log(opt_einsum.contract(*operands, [])))


def test_a_uai_file_is_read_or_its_fault_named(tmp_path):
    path, text = tmp_path / "net.uai", "MARKOV\r\n3\r\n2 3 2\r\n1\r\n2\t1 0\r\n\r\n6\r\n1 2 3e-5 4 5 6\r\n"
    path.write_bytes(text.encode("utf-8-sig"))
    assert read_uai(path).log_normalizer({"var_1": 1, "var_0": 0}) == pytest.approx(np.log(2 * 3e-5))
    faults = {
        text[:-4]: "ends too soon",
        text + "7": "goes on",
        text.replace("\t1", " 3"): "var_3",
        text.replace("3e-5", "-1"): "negative",
        text.replace("2 3 2", "2 2 2"): "6 entries, not 4",
        "network": "begins with",
    }
    for wrong, message in faults.items():
        path.write_text(wrong)
        with pytest.raises(FileError, match=f"net.uai.*{message}"):
            read_uai(path)
    for words, evidence in {"0": {}, "1 1 0": {"var_1": 0}, "1\n2 4 1 1 0": {"var_4": 1, "var_1": 0}}.items():
        path.write_text(words)
        assert read_uai_evidence(path) == evidence
    path.write_text("2 1 0")
    with pytest.raises(FileError, match="a count"):
        read_uai_evidence(path)
