"""An SVAE's update: python -m benchmarks.svae_speed [step] [memory] [compiling]."""

import argparse
import dataclasses
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax

import conjugax as cx
from benchmarks.timing import milliseconds, print_header, print_machine, print_row, timed
from conjugax.data.batch import Batch
from conjugax.data.schema import Schema
from conjugax.fitting.plan import prepare
from conjugax.models.autoencoders.svae import PriorValues
from conjugax.runtime.compiling import jit

SIZE, FEATURES = 10, 20
SMALL = cx.nets.MLP((32, 32), "tanh")
DYNAMICS, NOISE = 0.9 * np.eye(SIZE), 0.1 * np.eye(SIZE)
KEY = jax.random.key(0)


def random_batch(rows, frames):
    values = np.random.default_rng(0).normal(size=(rows, frames, FEATURES)).astype(np.float32)
    parts = values, np.isfinite(values), np.full(rows, frames, np.int32), np.ones((rows, frames), np.float32)
    return Batch(*map(jnp.asarray, parts))


def update_of(model, method, values):
    """The update as a function of (state, batch), and the shapes or values of its first state."""
    method = dataclasses.replace(method, iterations=1000, learning_rate=1e-3, weight_decay=0.0)
    return (
        jax.jit(
            lambda state, batch: method.step(model, state, batch, 1.0, jax.random.fold_in(KEY, state.updates))
        ),
        lambda: method.first_state(model, values(), {}),
    )


def untrained(model):
    values = model.build(Schema.unscaled(FEATURES), KEY)
    if not isinstance(model, cx.SVAE):
        return values
    values |= {"prior": PriorValues({}, 0)}
    return values | {"prior": PriorValues(model.prior_energy(values).start(), 0)}


def dynamax_update(values):
    """The same networks and bound around dynamax's smoother, in float32, with Adam for everything."""
    from dynamax.linear_gaussian_ssm.inference import lgssm_smoother, make_lgssm_params

    def smooth(dynamics, root, location, precision):
        unit = jnp.eye(SIZE)
        params = make_lgssm_params(
            jnp.zeros(SIZE), unit, dynamics, root @ root.T, unit, unit / precision[:, None]
        )
        return lgssm_smoother(params, location)

    def bound(weights, batch, key):
        reader, decoder, *prior = weights
        reading = reader(batch)
        q = jax.vmap(smooth, (None, None, 0, 0))(*prior, reading.location, reading.precision)
        # The decoder reads one frame, so draws of the marginals suffice, and spare a second pass.
        noise = jax.random.normal(key, q.smoothed_means.shape)
        x = q.smoothed_means + jnp.matvec(jnp.linalg.cholesky(q.smoothed_covariances), noise)
        potentials = jax.scipy.stats.norm.logpdf(reading.location, x, reading.precision**-0.5)
        return q.marginal_loglik.sum() + decoder.log_prob(x, batch).sum() - potentials.sum()

    @jax.jit
    def update(state, batch):
        objective, gradient = jax.value_and_grad(bound)(
            state[0], batch, jax.random.fold_in(KEY, state[1][0].count)
        )
        change, moments = optimizer.update(optax.tree.scale(-1, gradient), state[1])
        return (optax.apply_updates(state[0], change), moments), objective

    optimizer = optax.adam(1e-3)
    weights = values["encoder"].reader, values["decoder"], jnp.float32(DYNAMICS), jnp.float32(NOISE**0.5)
    return update, (weights, optimizer.init(weights))


def timed_updates(update, state, batch, count=8):
    """The first objective, and the seconds of one update within a compiled loop, which is how a fit runs them."""
    loop = jax.jit(
        lambda state, batch: jax.lax.scan(lambda state, _: update(state, batch), state, length=count)
    )
    (_, objectives), seconds = timed(loop, state, batch, repeats=5, budget=5)
    return objectives[0], seconds / count


def step():
    model, batch = cx.SVAE(cx.LDS(SIZE), encoder=SMALL, decoder=SMALL), random_batch(32, 250)
    with jax.enable_x64(True):
        values = untrained(model)
        start, dynamics = (
            (np.zeros((SIZE, 1)), np.eye(SIZE)),
            (np.pad(DYNAMICS, ((0, 0), (0, 1))), np.linalg.inv(NOISE)),
        )
        values["prior"] = PriorValues({"start": start, "dynamics": tuple(part[None] for part in dynamics)}, 0)
        update, first = update_of(model, cx.NaturalGradient(masking=0.0), lambda: values)
        own, seconds = timed_updates(update, first(), batch)
    theirs, their_seconds = timed_updates(*dynamax_update(values), batch)
    np.testing.assert_allclose(float(own), float(theirs), rtol=5e-3)
    print_header("An update on 32 × 250 frames, D = 10", "conjugax, ms", "Around dynamax, ms", "Ratio")
    print_row(
        "LDS-SVAE", milliseconds(seconds), milliseconds(their_seconds), f"{their_seconds / seconds:.1f}"
    )


@jax.enable_x64(True)
def memory():
    model, batch = cx.SVAE(cx.HMM(10), SIZE, encoder=SMALL, decoder=SMALL), random_batch(6, 100)
    print_header("An HMM-SVAE's working memory, MB", "5 sweeps", "50 sweeps")
    for mode in ("implicit", "unrolled"):
        sizes = []
        for sweeps in (5, 50):
            method = cx.NaturalGradient(differentiation=mode, sweeps=sweeps)
            update, first = update_of(model, method, lambda: untrained(model))
            program = update.lower(jax.eval_shape(first), batch).compile(
                {"xla_backend_optimization_level": 0}
            )
            sizes.append(f"{program.memory_analysis().temp_size_in_bytes / 1e6:.1f}")
        print_row(mode, *sizes)


@jax.enable_x64(True)
def compiling():
    """A fit's own first call, with one update in it, and with nothing read from disk."""
    jax.config.update("jax_enable_compilation_cache", False)
    sequences = list(np.random.default_rng(0).normal(size=(8, 400, FEATURES)))
    print_header("Tracing and compiling the update", "Seconds", "Processor seconds")
    for prior in (cx.GMM(10), cx.HMM(10), cx.HSMM(10), cx.LDS(SIZE), cx.SLDS(10, SIZE)):
        model = cx.SVAE(prior, SIZE)
        data = prepare(model, sequences, {}).training
        method = model.default_method.planned(model, data)
        trainer = model.trainer(method, data, None, KEY, None, {})
        state = trainer.init(jit(untrained)(model))
        began = np.array([time.perf_counter(), time.process_time()])
        trainer.step(state, method.iterations - 1)
        seconds = [time.perf_counter(), time.process_time()] - began
        print_row(f"{type(prior).__name__}-SVAE", *seconds.round(1))


def main():
    tables = {table.__name__: table for table in (step, memory, compiling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=tables)
    print_machine()
    for name in parser.parse_args().tables:
        tables[name]()
        print()


if __name__ == "__main__":
    main()
