"""As a program, this fits on however many devices JAX has, and prints the objectives."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import conjugax as cx


def objectives():
    rng = np.random.default_rng(0)
    y = list(rng.standard_normal((8, 20, 1)).cumsum(1) + 0.3 * rng.standard_normal((8, 20, 3)))
    svae = cx.SVAE(cx.LDS(1), encoder=cx.nets.MLP(()), decoder=cx.nets.MLP(()))
    method = cx.NaturalGradient(iterations=10, batch_size=4, window=20, holdout=0.0)
    return list(map(float, cx.fit(svae, y, method=method).history))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")
def test_two_devices_each_smooth_their_own_windows_and_give_the_result_of_one(tmp_path):
    flags = (
        f"--xla_force_host_platform_device_count=2 --xla_dump_to={tmp_path} --xla_dump_hlo_module_re=advance"
    )
    environment = os.environ | {"XLA_FLAGS": flags, "JAX_ENABLE_COMPILATION_CACHE": "0"}
    printed = subprocess.check_output([sys.executable, "-P", __file__], env=environment)
    np.testing.assert_allclose(json.loads(printed), objectives(), rtol=1e-4)
    programs = "".join(path.read_text() for path in tmp_path.glob("*after_optimizations.txt"))
    assert "all-reduce" in programs
    assert "all-gather" not in programs


if __name__ == "__main__":
    print(json.dumps(objectives()))
