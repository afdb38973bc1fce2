"""The processes that `waiting` times from outside. They import nothing that their library does not.

Each prints a list of seconds as its last line.
"""

import json
import sys
import time

import numpy as np


def conjugax(states, y):
    import conjugax as cx

    return cx.fit(cx.HMM(states), y).states(y)


def hmmlearn(states, y):
    from hmmlearn.hmm import GaussianHMM

    return GaussianHMM(states, "full", n_iter=1000, random_state=0).fit(y).predict(y)


def hmms(library, *files):
    """The time to fit and decode each file's arrays, whose names are their numbers of states."""
    decoded = {"conjugax": conjugax, "hmmlearn": hmmlearn}[library]
    seconds = []
    for file in files:
        start = time.perf_counter()
        for states, y in np.load(file).items():
            assert len(decoded(int(states), y)) == len(y)
        seconds.append(time.perf_counter() - start)
    return seconds


def slds(file):
    """The time of a fit with its imports, and then of a forecast."""
    y = np.load(file)
    start = time.perf_counter()
    import conjugax as cx

    fitted = cx.fit(cx.SLDS(3, 2), y)
    middle = time.perf_counter()
    fitted.forecast(y, 20)
    return [middle - start, time.perf_counter() - middle]


if __name__ == "__main__":
    job, *arguments = sys.argv[1:]
    print(json.dumps({"hmms": hmms, "slds": slds}[job](*arguments)))
