"""Programs that are kept on disk give what JAX gives, and a stale or damaged one is never run."""

import json
import logging
import os
import pickle
import subprocess
import sys
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import conjugax as cx
from conjugax.data.batch import Gaps
from conjugax.families import Dirichlet, Gaussian, base
from conjugax.runtime import cache, effort, keys, programs
from conjugax.runtime.compiling import jit
from conjugax.runtime.forms import NotPlainError, describe, rebuild

FIT = """
import json, pickle, jax, numpy as np, conjugax as cx

def refuse(*_, **__):
    raise AssertionError("unpickled")

pickle.load = pickle.loads = pickle.Unpickler = refuse
events = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
settings = dict(jax.config.values)
y = np.random.default_rng(0).normal(size=(300, 2)) + np.repeat([[0], [4]], 150, axis=0)
fitted = cx.fit(cx.HMM(2), y)
found = [fitted.history.tolist(), fitted.states(y).tolist()]
assert jax.config.values == settings
print(json.dumps([found, sum("jaxpr_to_mlir" in each for each in events), sum("backend" in each for each in events)]))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CONJUGAX_CACHE", str(tmp_path / "kept"))
    monkeypatch.setenv("CONJUGAX_CACHE_CALLS", "1")
    return tmp_path / "kept"


@pytest.fixture
def steps(monkeypatch):
    """The costly steps that were taken, by name."""
    taken = []
    for name in ("_traced", "_compiled"):
        step = getattr(programs, name)
        monkeypatch.setattr(programs, name, lambda *given, n=name, s=step: taken.append(n) or s(*given))
    return taken


def afresh(function, *arguments):
    """As a new process would call it."""
    return programs.program_for(function, (found := programs.Form.split((arguments, {})))[0])(found[1])


def test_a_second_process_fits_and_decodes_without_tracing_or_compiling(folder):
    def fit():
        return json.loads(subprocess.run([sys.executable, "-c", FIT], capture_output=True, check=True).stdout)

    first, lowered, _ = fit()
    assert lowered > 10
    # The one program that is lowered is there to load LAPACK.
    assert fit() == [first, 1, 0]


def test_results_keep_their_structure_types_and_freedom_of_device(folder, steps):
    family = Dirichlet((np.array([1.0, 2.0, 3.0]),))
    first, second = (afresh(Dirichlet.with_natural, family, (np.ones(3),)) for _ in range(2))
    assert steps == ["_traced", "_compiled"]
    assert eqx.tree_equal(first, second, family.with_natural((jnp.ones(3),)), typematch=False)

    def mixed(x, key, label):
        return {"weak": jnp.asarray(2.0) + 1, "draw": x + jax.random.normal(key), "label": [label, None]}

    arguments = np.float32(1), jax.random.key(3), "walk"
    ours, theirs = jit(mixed)(*arguments), eqx.filter_jit(mixed)(*arguments)
    assert eqx.tree_equal(ours, theirs)
    assert ours["weak"].weak_type and not ours["draw"].committed


def test_equal_numbers_of_other_types_and_other_settings_get_other_programs():
    scaled = jit(lambda x, factor: x * factor)
    x = np.arange(3, dtype=np.int32)
    assert [scaled(x, factor).dtype.kind for factor in (1, 1.0)] == ["i", "f"]
    assert scaled(np.ones(2), 2).dtype == np.float32
    with jax.enable_x64(True):
        assert scaled(np.ones(2), 2).dtype == np.float64


@pytest.mark.parametrize("size", [5, 5000])
def test_a_users_code_is_traced_every_time_and_compiled_when_it_has_changed(folder, steps, size):
    table = np.arange(float(size))
    # Later JAX makes an argument of a large constant, and such a program is left to its own `jit`.
    is_ours = size < 100 or not jax.config.values.get("jax_use_simplified_jaxpr_constants", True)
    for last, compiles in [(1.0, True), (1.0, False), (2.0, True)]:
        steps.clear()
        table[-1] = last
        assert jit(lambda x: (x * table.copy())[-1])(np.ones(size)) == last
        assert steps == ["_traced", "_compiled"][: 1 + (compiles and is_ours)]


def test_a_users_subclass_is_not_taken_for_ours(folder, steps):
    for shift in (0, 1):

        class Shifted(NamedTuple):
            value: np.ndarray

            def in_domain(self, shift=shift):
                return self.value > shift

        assert afresh(base._all_in_domain.__wrapped__, Shifted(np.ones(1))) == (shift == 0)


def test_an_edit_of_the_source_is_noticed_within_a_process_and_by_the_next(folder, steps, monkeypatch):
    arguments = Dirichlet.in_domain, Dirichlet((np.ones(3),))
    afresh(*arguments)
    monkeypatch.setattr(programs, "_files", lambda second: "edited")
    for _ in range(2):
        afresh(*arguments)
    monkeypatch.setattr(programs, "_FILES_AT_IMPORT", "edited")
    for _ in range(2):
        afresh(*arguments)
    assert steps == ["_traced", "_compiled", "_traced", "_traced", "_traced"]


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty", "another's", "pickle"])
def test_a_damaged_entry_is_replaced(folder, steps, damage):
    family = Gaussian.from_standard(np.ones(2), np.eye(2))
    expected = afresh(Gaussian.log_normalizer, family)
    entries = {path: path.read_bytes() for path in folder.iterdir()}
    for (path, content), other in zip(entries.items(), reversed(entries.values()), strict=True):
        flipped = content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]
        ways = {"cut": content[:-1], "flipped": flipped, "empty": b"", "another's": other}
        path.write_bytes(ways.get(damage, pickle.dumps(print)))
    steps.clear()
    assert [afresh(Gaussian.log_normalizer, family) for _ in range(2)] == [expected, expected]
    assert steps == ["_traced", "_compiled"]


def test_a_function_that_calls_python_still_does(folder):
    seen = []
    noted = jit(lambda x: jax.debug.callback(seen.append, x) or x + 1)
    assert [noted(np.int32(x)) for x in (1, 2)] == [2, 3]
    jax.effects_barrier()
    assert seen == [1, 2]
    assert not folder.exists()


def test_it_can_be_transformed():
    square = jit(lambda x: x**2)
    assert jax.vmap(jax.grad(square))(jnp.arange(3.0)).tolist() == [0, 2, 4]


def test_the_cache_can_be_turned_off_or_moved(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    monkeypatch.setenv("CONJUGAX_CACHE", "0")
    assert afresh(jnp.negative, np.ones(1)) == -1
    assert not list(tmp_path.iterdir())
    monkeypatch.delenv("CONJUGAX_CACHE")
    assert cache.folder() == tmp_path / "conjugax"
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "scratch"))
    assert cache.folder() == tmp_path / "scratch" / "conjugax"


def test_a_folder_that_cannot_be_written_costs_one_notice(folder, caplog):
    folder.write_text("a file is in the way")
    with caplog.at_level(logging.WARNING, "conjugax"):
        assert [afresh(jnp.negative, np.ones(size))[0] for size in (1, 2)] == [-1, -1]
    assert [str(folder) in record.message for record in caplog.records] == [True]


def test_the_cache_keeps_the_entries_last_used_within_its_bound_and_all_other_files(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 4000)
    (tmp_path / "my-own-cache").write_bytes(bytes(9000))
    kept = cache.Cache(tmp_path)
    names = [f"code-{number:064x}" for number in range(6)]
    for number, name in enumerate(names):
        kept.write(name, lambda: bytes(1000))
        os.utime(tmp_path / f"{name}-cache", (number + 1, number + 1))
        assert kept.read(names[0]) == bytes(1000)
    assert [kept.read(name) is not None for name in names] == [True, False, False, False, True, True]
    assert (tmp_path / "my-own-cache").exists()


@pytest.mark.skipif(not hasattr(os, "geteuid"), reason="Windows has no user numbers")
def test_another_users_entry_is_not_read(tmp_path, monkeypatch):
    kept = cache.Cache(tmp_path)
    kept.write("code", lambda: b"machine code")
    assert kept.read("code") == b"machine code"
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert kept.read("code") is None


def test_descriptions_come_back_through_json_and_tell_things_apart():
    things = [
        1,
        1.0,
        True,
        "1",
        (1,),
        [1],
        -0.0,
        0.0,
        {"a": None},
        Gaps(1, 2, 3),
        np.dtype("f4"),
        cx.HMM(2),
        cx.HMM(3),
    ]
    things += [cx.HMM.states, jax.tree.structure({"x": Dirichlet((np.ones(2),)), "y": [None, Gaps()]})]
    texts = [json.dumps(describe(thing)) for thing in things]
    assert len(set(texts)) == len(things)
    rebuilt = [rebuild(json.loads(text)) for text in texts]
    assert [(type(each), each) for each in rebuilt] == [(type(each), each) for each in things]
    for foreign in (lambda: 0, os.system, np.ones(2), object()):
        with pytest.raises(NotPlainError):
            describe(foreign)
    with pytest.raises(NotPlainError):
        rebuild(["name", "os:system"])


def test_effort_counts_every_step_of_a_scan():
    def options(steps):
        def walk(x):
            return jax.lax.scan(lambda x, _: (jnp.sin(x), None), x, length=steps)[0]

        return effort.options_for(jax.make_jaxpr(walk)(np.ones(1000)).jaxpr)

    assert (options(10), options(10**6)) == (effort.QUICK, effort.THOROUGH)


@pytest.mark.parametrize("seed", [0, 7, 2**40 + 1])
def test_keys_are_those_of_jax(seed, x64):
    theirs = jax.random.split(jax.random.fold_in(jax.random.key(seed), 2**31), 3)
    ours = keys.split(keys.fold_in(keys.key(seed), 2**31), 3)
    assert all(one == other for one, other in zip(ours, theirs, strict=True))
