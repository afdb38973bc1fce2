"""The fits of `test_job`. As a program, it is one of two processes, each with two devices and half of the data."""

import os
import signal
import sys

import numpy as np

import conjugax as cx
from conjugax import hosts
from conjugax.cli import main
from conjugax.inference import loop

rng = np.random.default_rng(0)
SEQUENCES = [
    np.repeat(rng.choice([-1.0, 1], (8, 1)), 5, 0) + rng.normal(size=(40, 2)) + i / 4 for i in range(4)
]
COMMAND = "fit hmm data --states 2 --iterations 6 -o m.cjx"


def fits():
    own, minibatches = (
        hosts.share(SEQUENCES),
        {"iterations": 10, "batch_size": 4, "window": 10, "holdout": 0.2},
    )
    svae = cx.SVAE(cx.GMM(2), 1, encoder=cx.nets.MLP(()), decoder=cx.nets.MLP(()), pretraining=0)
    cases = {
        "em": (cx.HMM(2), own, cx.EM(6)),
        "svi": (cx.HMM(2), own, cx.SVI(2, batch_size=80, window=20, buffer=4)),
        "svae": (
            svae,
            own,
            cx.NaturalGradient(**minibatches | {"batch_size": 16, "differentiation": "dropped"}),
        ),
        "tsbn": (cx.TSBN(hidden=(3,)), [1.0 * (y > 0) for y in own], cx.NVIL(**minibatches)),
    }
    for name, (model, data, method) in cases.items():
        yield name, cx.fit(model, data, method=method, distributed=True)


if __name__ == "__main__":
    hosts.start(*((sys.argv[1], 2, 0) if sys.argv[1:] else (None, None, None)))
    for name, fitted in fits():
        fitted.save(f"{name}.cjx")
    if hosts.index() == 1:  # it is killed in the command's third iteration
        loop._check = lambda history: len(history) == 3 and os.kill(os.getpid(), signal.SIGKILL)
    main(COMMAND.split())
