"""The work of `test_job`. As a program, it is one of two processes, each with two devices and half of the data."""

import gc
import os
import signal
import sys

import numpy as np

import conjugax as cx
from conjugax.cli import main
from conjugax.inference import loop
from conjugax.io.sequences.read import read_chosen
from conjugax.io.sequences.sequence import Choice
from conjugax.runtime import hosts
from conjugax.runtime.storage import SpillStore

rng = np.random.default_rng(0)
SEQUENCES = [
    np.repeat(rng.choice([-1.0, 1], (8, 1)), 5, 0) + rng.normal(size=(40, 2)) + i / 4 for i in range(4)
]
# 90K as float32.
VIDEOS = [
    np.uint16(2**15 + 2000 * (y[:, 0, None, None] * np.eye(12) + rng.normal(size=(40, 12, 12))))
    for y in SEQUENCES
]
COMMAND = "fit hmm data --states 2 --iterations 6 -o m.cjx"


def fits(memory):
    """Of what this process can read in the current folder. `memory` is the SVAE's."""
    own, numbers = hosts.share(SEQUENCES), hosts.share(range(4))
    videos = [read_chosen(f"videos/{number}.mkv", Choice(), SpillStore(0))[0].values for number in numbers]
    minibatches = {"iterations": 10, "batch_size": 4, "window": 10, "holdout": 0.2}
    svae = cx.SVAE(cx.GMM(2), 1, encoder=cx.nets.MLP(()), decoder=cx.nets.MLP(()), pretraining=0)
    natural = cx.NaturalGradient(**minibatches | {"batch_size": 16, "differentiation": "dropped"})
    # The linear start's encoder is exact, so its first gradient is only rounding, which Adam would magnify.
    noisier = {"decoder.likelihood.log_deviation": np.array([0.5])}
    tsbn, bits = cx.TSBN(hidden=(3,)), [1.0 * (y > 0) for y in own]
    return {
        "em": cx.fit(cx.HMM(2), own, method=cx.EM(6), distributed=True),
        "svi": cx.fit(cx.HMM(2), own, method=cx.SVI(2, batch_size=80, window=20, buffer=4), distributed=True),
        "svae": cx.fit(svae, videos, method=natural, init=noisier, memory=memory, distributed=True),
        "tsbn": cx.fit(tsbn, bits, method=cx.NVIL(**minibatches), distributed=True),
    }


if __name__ == "__main__":
    gc.disable()  # tracing makes millions of objects that stay
    try:
        main(sys.argv[1:])  # which joins the job
    except SystemExit as stop:
        assert stop.code == 0
    for name, fitted in fits("64K").items():
        fitted.save(f"{name}.cjx")
    if hosts.index() == 1:  # it is killed in the command's third iteration
        loop._check_objective = lambda history, advice: (
            len(history) == 3 and os.kill(os.getpid(), signal.SIGKILL)
        )
    main(COMMAND.split())
