import pytest

from conjugax.chains import native


@pytest.fixture(params=native.INSTRUCTION_SETS)
def instruction_set(request, monkeypatch):
    if not native.available():
        pytest.skip("the C++ kernels are not in use")
    monkeypatch.setenv("CONJUGAX_NATIVE", request.param)
    if native.instruction_set() != request.param:
        pytest.skip(f"no {request.param} kernels on this machine")
