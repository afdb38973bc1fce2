import gc
import os
from pathlib import Path

import jax
import pytest

# The tests are small and spend their time compiling, which these flags halve. Later JAX lacks the last.
FLAGS = ["--xla_backend_optimization_level=0", "--xla_llvm_disable_expensive_passes=true"]
FLAGS += ["--xla_cpu_parallel_codegen_split_count=1"]
FLAGS += ["--xla_cpu_use_fusion_emitters=false"] * (jax.__version_info__ < (0, 11))
os.environ.setdefault("XLA_FLAGS", " ".join(FLAGS))
# Tracing makes millions of objects that stay, and would record pytest's deep stack for every operation.
gc.set_threshold(50_000, 20, 20)
jax.config.update("jax_traceback_in_locations_limit", 0)

os.environ.setdefault("CONJUGAX_CACHE", str(Path(__file__).parents[1] / ".cache" / "programs"))

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public recordings beside the checkout."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(autouse=True, scope="module")
def room_for_programs():
    """Each compiled program holds memory maps, and XLA crashes at Linux's limit of 65,530 a process."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()


@pytest.fixture(autouse=True)
def trace_what_is_patched(request):
    """A function's name no longer says what it does, so the cache must go by the traced computation."""
    if "monkeypatch" in request.fixturenames:
        request.getfixturevalue("monkeypatch").setenv("CONJUGAX_CACHE_CALLS", "0")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
