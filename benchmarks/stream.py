"""How long a stream takes over one frame: python -m benchmarks.stream."""

import time

import numpy as np

import conjugax as cx
from benchmarks.timing import print_header, print_machine, print_row

STATES, COLUMNS, LAGS, LATENT = 25, 10, 3, 4
MODELS = (
    cx.HMM(STATES),
    cx.ARHMM(STATES, lags=LAGS),
    cx.LDS(LATENT),
    cx.SLDS(STATES, LATENT),
    cx.SLDS(STATES, LATENT, observations="count"),
)


def with_random_params(model, rng):
    """The time of a step does not depend on a fit."""
    each = () if isinstance(model, cx.LDS) else (STATES,)
    params = {
        "initial": np.full(STATES, 1 / STATES),
        "transition": 0.9 * np.eye(STATES) + 0.1 / STATES,
        "means": rng.normal(size=(STATES, COLUMNS)),
        "biases": rng.normal(size=(STATES, COLUMNS)),
        "weights": rng.normal(0, 0.1, (STATES, LAGS, COLUMNS, COLUMNS)),
        "covariances": np.eye(COLUMNS) + rng.random((STATES, 1, 1)),
        "start_covariance": np.eye(LATENT),
        "dynamics_weights": rng.normal(0, 0.3, (*each, LATENT, LATENT)),
        "dynamics_covariance": np.eye(LATENT) + rng.random((*each, 1, 1)),
        "readout_weights": rng.normal(0, 0.5, (COLUMNS, LATENT)),
        "readout_variances": np.ones(COLUMNS),
    }
    return cx.Fitted.from_params(model, {name: params[name] for name in params if name in model.parameters()})


def latencies(live, frames):
    """The milliseconds of each update, on the clock and of the processor."""
    stamps = [(time.perf_counter(), time.process_time())]
    for frame in frames:
        live.update(frame)
        stamps.append((time.perf_counter(), time.process_time()))
    return 1e3 * np.diff(stamps, axis=0).T


def main():
    rng = np.random.default_rng(0)
    frames = rng.poisson(1, (3000, COLUMNS)).astype(float)
    lacking = np.where(np.arange(COLUMNS) == 3, np.nan, frames)
    print_machine()
    print_header("Model", "Median, ms", "First frame", "With a cell missing", "Processor, ms")
    for model in MODELS:
        live = with_random_params(model, rng).stream()
        complete, processor = latencies(live, frames)
        gapped, _ = latencies(live, lacking)
        times = np.median(complete), complete[0], np.median(gapped), np.median(processor)
        print_row(f"`{model}`", *(f"{each:.2f}" for each in times))


if __name__ == "__main__":
    main()
