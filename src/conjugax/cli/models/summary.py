"""What `conjugax fit` prints of its result."""

from conjugax.cli.models.data import Data
from conjugax.cli.models.methods import method_name
from conjugax.fitting import Fitted
from conjugax.fitting.cross_validation import CrossValidation
from conjugax.inference.gradient.stochastic import AbstractStochastic
from conjugax.io.source import listing


def describe(title: str, fitted: Fitted, data: Data) -> dict[str, str]:
    assert fitted.method is not None
    lengths = data.across_job(lambda each: each.values.shape[0])
    count = len(lengths)
    frames = sum(lengths)
    iterations = f"{len(fitted.history)} iterations"
    # One minibatch says little about the objective of all the data.
    last = len(fitted.history) // 20 + 1 if isinstance(fitted.method, AbstractStochastic) else 1
    lines = {
        "Model": title,
        "Data": f"{frames:,} frames in {count} sequence{'s' * (count > 1)}",
        "Columns": listing(data.headings, 12),
        "Method": f"{method_name(fitted.method)}, which "
        + (f"converged in {iterations}" if fitted.converged else f"had not converged after {iterations}"),
        "Objective": f"{fitted.history[-last:].mean() / frames:.4f} nats a frame",
    }
    if len(fitted.validation_history):
        lines["Held out"] = (
            f"{fitted.validation_history.max():.4f} nats a frame, for the parameters that were kept"
        )
    if not fitted.converged:
        lines["Method"] += "; raise --iterations"
    if fitted.usage is not None:
        names = dict(enumerate(data.state_names or ()))
        shares = (f"{names.get(state, state)}: {share:.0%}" for state, share in enumerate(fitted.usage))
        lines["States"] = listing(shares, 12)
    return lines


def describe_comparison(names: list[str], comparison: CrossValidation) -> list[str]:
    width = max(map(len, names))
    lines = [f"Held-out log likelihood in nats a frame, over {comparison.scores.shape[1]} folds:"]
    for name, model, mean, error, kind in zip(
        names, comparison.models, comparison.mean, comparison.standard_error, comparison.kinds, strict=True
    ):
        remarks = f"  ({kind})" * (kind != "exact") + "  chosen" * (model is comparison.best)
        lines.append(f"  {name:<{width}}  {mean:10.4f} +/- {error:.4f}{remarks}")
    return [*lines, ""]
