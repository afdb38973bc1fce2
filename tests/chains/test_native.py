"""Loading the kernels, and doing without them."""

import logging

import jax
import numpy as np
import pytest

from conjugax.chains import native
from conjugax.errors import ModelError
from tests.chains.discrete_oracles import needs_kernels


def choose(algorithm, library="discrete"):
    return int(native.choose(library, algorithm, lambda x: x + 1, lambda x: x + 2, np.int32(0)))


@pytest.fixture
def notices(caplog):
    native._announce_fallback.cache_clear()
    with caplog.at_level(logging.WARNING, "conjugax"):
        yield caplog
    native._announce_fallback.cache_clear()


def test_a_missing_library_falls_back_with_one_notice(notices, monkeypatch):
    monkeypatch.delenv("CONJUGAX_NATIVE", raising=False)
    assert [choose("auto", "absent"), choose("auto", "absent")] == [2, 2]
    assert len(notices.records) == 1 and "C++ compiler" in notices.text


def test_turning_the_kernels_off_needs_no_notice(notices, monkeypatch):
    monkeypatch.setenv("CONJUGAX_NATIVE", "0")
    assert not native.available() and choose("auto") == 2
    assert not notices.records


def test_asking_for_absent_kernels_is_an_error():
    with pytest.raises(ModelError, match="needs the C\\+\\+ kernels"):
        choose("native", "absent")


def test_a_misspelt_setting_is_an_error(monkeypatch):
    monkeypatch.setenv("CONJUGAX_NATIVE", "off")
    with pytest.raises(ModelError, match="must be one of 0, 1, baseline"):
        native.available()


@needs_kernels
@pytest.mark.parametrize(("platform", "operation"), [("cpu", "sine"), ("cuda", "cosine")])
def test_with_several_kinds_of_device_only_the_cpu_gets_the_kernel(monkeypatch, platform, operation):
    monkeypatch.setattr(native, "backends", lambda: ["cpu", "cuda"])
    chosen = jax.jit(lambda x: native.choose("discrete", "auto", jax.lax.sin, jax.lax.cos, x))
    program = chosen.trace(1.0).lower(lowering_platforms=(platform,)).as_text()
    assert [name for name in ("sine", "cosine") if f"stablehlo.{name}" in program] == [operation]
