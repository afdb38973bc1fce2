"""Memory, long sequences, compilations and processes, on Linux. See docs/benchmarks/scaling.md.

python -m benchmarks.scaling [budgets] [video] [long] [shapes] [processes]
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import jax
import numpy as np
import scipy

import conjugax as cx
from benchmarks.syllables import command
from benchmarks.timing import peak_megabytes, print_header, print_machine, print_row
from conjugax.errors import ConjugaxWarning
from conjugax.io.video.frames import write_depth
from conjugax.runtime import hosts
from conjugax.simulate import bouncing_balls
from tests.scale import long_sequences

FRAMES, COLUMNS = 12_000, 10


def recording(seed, frames=FRAMES):
    """An autoregression whose mean switches among twenty."""
    means, rng = np.random.default_rng(0).normal(size=(20, COLUMNS)), np.random.default_rng(seed + 1)
    drive = np.repeat(means[rng.integers(20, size=frames // 10)], 10, 0)
    return scipy.signal.lfilter([1], [1, -0.7], drive + rng.normal(size=drive.shape), 0).astype(np.float32)


def start_of(model):
    """Parameters to start from, which spare the time of an initialisation."""
    if isinstance(model, cx.LDS):
        size = model.latent_dim
        dynamics = dict.fromkeys(
            ["start_covariance", "dynamics_weights", "dynamics_covariance"], np.eye(size)
        )
        return dynamics | {"readout_weights": np.eye(COLUMNS, size), "readout_variances": np.ones(COLUMNS)}
    count = model.num_states
    chain = {"initial": np.full(count, 1 / count), "transition": 0.9 * np.eye(count) + 0.1 / count}
    chain["covariances"] = np.tile(4 * np.eye(COLUMNS), (count, 1, 1))
    means = recording(0)[::10][:count]
    if isinstance(model, cx.ARHMM):
        return chain | {"weights": np.zeros((count, model.lags, COLUMNS, COLUMNS)), "biases": means}
    return chain | {"means": means}


def budgets(folder):
    """The rise in resident memory during one iteration of EM on memory maps, once it is compiled."""
    for seed in range(120):
        np.save(folder / f"{seed}.npy", recording(seed))
    data = [np.load(path, mmap_mode="r") for path in folder.iterdir()]
    print_header("Model", "MiB under `128M`", "MiB under `512M`")
    for model in (cx.ARHMM(20, lags=3), cx.LDS(8)):

        def fit(memory, model=model):
            return cx.fit(
                model, data, method=cx.EM(1, tolerance=0), init=start_of(model), memory=memory
            ).params

        rises = (fit(memory) and peak_megabytes(fit, memory) * 1e6 / 2**20 for memory in ("128M", "512M"))
        print_row(model, *(f"{rise:.0f}" for rise in rises))


def video(folder, count=384, frames=1000, side=32):
    for seed in range(count // 24):
        for number, clip in enumerate(bouncing_balls(24, frames, side, seed)):
            write_depth(folder / f"{seed}-{number}.mkv", np.uint16(clip.reshape(-1, side, side) * 65535), 30)
    flags = "--latent-dim", 8, "--iterations", 300, "--memory", "256M", "-o", folder / "model.cjx"
    _, seconds, peak = command("fit", "svae-lds", *sorted(folder.iterdir()), *flags)
    scores = cx.load(folder / "model.cjx").validation_history
    print_header("Videos as float32, GiB", "CPU (s)", "Peak memory (GiB)", "Held-out bound a frame")
    size = 4 * count * frames * side**2 / 2**30
    print_row(f"{size:.2f}", f"{seconds:.0f}", f"{peak:.2f}", f"{scores[0]:.0f} to {scores.max():.0f}")


def long(_):
    print_header("Model", "CPU (s)", "Largest error of the posterior", "Error of the log likelihood a frame")
    for case in (long_sequences.hmm, long_sequences.random_walk):
        fitted, y, errors = case(10**7)
        began, posterior = time.process_time(), fitted.posterior(y)
        seconds, found = time.process_time() - began, errors(posterior, fitted.log_likelihood(y).total)
        print_row(case.__name__, f"{seconds:.0f}", *(f"{error:.0e}" for error in found))


def shapes(_):
    names = []

    def listen(event, _, fun_name=None):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    fitted, y, _ = long_sequences.hmm(20_000)
    sequences = [y[:length] for length in np.unique(np.geomspace(20, 20_000, 500).astype(int))]
    print_header(f"{len(sequences)} lengths from 20 to 20,000", "Programs that read frames")
    for name, call in {
        "`fit`": lambda: cx.fit(fitted.model, sequences, method=cx.EM(2), init=fitted),
        "`log_likelihood` of the list": lambda: fitted.log_likelihood(sequences),
        "`posterior` of each in turn": lambda: list(map(fitted.posterior, sequences)),
    }.items():
        names.clear()
        call()
        print_row(name, sum(each in ("jit(_infer)", "jit(_ask)", "jit(_bound)") for each in names))


def workloads():
    own = [recording(seed) for seed in hosts.share(range(20))]
    arhmm, hmm = cx.ARHMM(100, lags=3), cx.HMM(25)
    minibatches = {"iterations": 60, "batch_size": 64, "window": 64, "holdout": 0.0}
    svae = cx.SVAE(cx.LDS(4), pretraining=0)
    yield "AR-HMM of 100 states, EM", arhmm, own, cx.EM(6, 0), start_of(arhmm)
    yield "HMM of 25 states, EM", hmm, own, cx.EM(20, 0), start_of(hmm)
    yield "HMM of 25 states, SVI", hmm, own, cx.SVI(8, 0, batch_size=30_000), start_of(hmm)
    yield "SVAE over an LDS", svae, own, cx.NaturalGradient(**minibatches), None
    yield "TSBN of 100 units", cx.TSBN(hidden=(100,)), [y > 0 for y in own], cx.NVIL(**minibatches), None


def loopback_bytes():
    return int(Path("/proc/net/dev").read_text().split("lo:")[1].split()[0])


def worker(port, count, index):
    """Prints the seconds and the bytes of one iteration of each workload, from the later half of them."""
    warnings.simplefilter("ignore", ConjugaxWarning)
    if found := hosts.find_job(f"127.0.0.1:{port}", count, index):
        hosts.join(found)
    costs = {}
    for name, model, data, method, init in workloads():
        marks = {}

        def mark(done, _, marks=marks):
            marks.setdefault(done, np.array([time.perf_counter(), loopback_bytes()]))

        cx.fit(model, data, method=method, init=init, distributed=True, progress=mark)
        middle, last = min(done for done in marks if 2 * done >= method.iterations), method.iterations
        costs[name] = ((marks[last] - marks[middle]) / (last - middle)).tolist()
    print(json.dumps(costs))


def job(count):
    """What the first of `count` workers measures, each on a core of its own."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    programs = (
        f"from benchmarks.scaling import worker; worker{port, count, index}" for index in range(count)
    )
    workers = [
        subprocess.Popen(["taskset", "-c", str(core), sys.executable, "-c", program], stdout=subprocess.PIPE)
        for core, program in zip(sorted(os.sched_getaffinity(0)), programs, strict=False)
    ]
    first, *_ = (each.communicate()[0] for each in workers)
    return json.loads(first.splitlines()[-1])


def processes(_):
    one, two = job(1), job(2)
    print_header("One iteration", "One process (ms)", "Two (ms)", "Speed-up", "Sent by each (kB)")
    for name, (seconds, sent) in two.items():
        times = (f"{1e3 * each:,.1f}" for each in (one[name][0], seconds))
        print_row(name, *times, f"{one[name][0] / seconds:.2f}", f"{sent / 2e3:,.0f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (budgets, video, long, shapes, processes)}
    warnings.simplefilter("ignore", ConjugaxWarning)
    print_machine()
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as temporary:
            parts[name](Path(temporary))
        print()
