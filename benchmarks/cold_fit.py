"""One whole Gaussian HMM fit, for `speed` to time from outside: python -m benchmarks.cold_fit LIBRARY FILE K [GOAL].

Each library starts as it does by default. A peer stops as soon as its log likelihood reaches GOAL, in nats a
frame, or else once it has converged by conjugax's rule. The last line printed is the log likelihood reached.
"""

import sys

import numpy as np

TOLERANCE, MOST_ITERATIONS = 1e-5, 300


def finished(history, goal):
    settled = len(history) > 1 and abs(history[-1] - history[-2]) < TOLERANCE
    return history[-1] >= goal or settled or len(history) == MOST_ITERATIONS


def conjugax(y, states, goal):
    import conjugax as cx

    return cx.fit(cx.HMM(states), y).log_likelihood(y).per_frame


def hmmlearn(y, states, goal):
    from hmmlearn.base import ConvergenceMonitor
    from hmmlearn.hmm import GaussianHMM

    class Monitor(ConvergenceMonitor):
        @property
        def converged(self):
            return finished(np.divide(self.history, len(y)), goal)

    model = GaussianHMM(states, "full", n_iter=MOST_ITERATIONS, implementation="scaling", random_state=0)
    model.monitor_ = Monitor(0, MOST_ITERATIONS, verbose=False)
    return model.fit(y).monitor_.history[-1] / len(y)


def dynamax(y, states, goal):
    import jax
    from dynamax.hidden_markov_model import GaussianHMM

    model = GaussianHMM(states, y.shape[1])
    params, properties = model.initialize(jax.random.PRNGKey(0), "kmeans", emissions=y)
    step, history, y = dynamax_iteration(model, params, properties), [], jax.device_put(y[None])
    while not history or not finished(history, goal):
        params, total = step(params, y, None)
        history.append(float(total) / y.shape[1])
    return history[-1]


def dynamax_iteration(model, params, properties):
    """The body of dynamax's `fit_em`, compiled."""
    import jax

    state = model.initialize_m_step_state(params, properties)

    @jax.jit
    @jax.default_matmul_precision("highest")
    def step(params, frames, inputs):
        found, totals = jax.vmap(model.e_step, (None, 0, 0))(params, frames, inputs)
        return model.m_step(params, properties, found, state)[0], totals.sum()

    return step


if __name__ == "__main__":
    library, file, states, *goal = sys.argv[1:]
    fit = {function.__name__: function for function in (conjugax, hmmlearn, dynamax)}[library]
    print(fit(np.load(file), int(states), float(goal[0]) if goal else np.inf))
