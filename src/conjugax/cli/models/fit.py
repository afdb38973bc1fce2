"""`conjugax fit`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from conjugax.cli.models.kinds import (
    EMISSIONS,
    FAMILIES,
    KINDS,
    METHODS,
    NETWORKS,
    candidates,
    flags_of,
    method_of,
    named_families,
)
from conjugax.cli.models.options import Columns, Files, Inputs, Noise, Plot, Subjects, Variable
from conjugax.cli.options import (
    Coordinator,
    Memory,
    NumProcesses,
    ProcessId,
    Quiet,
    Seed,
    flag,
    one_of,
    picture_shape,
    whole_numbers,
)
from conjugax.cli.process import job
from conjugax.cli.terminal import show
from conjugax.errors import ModelError

# \b keeps the help's lines apart.
KINDS_HELP = "\b\nKinds:\n" + "\n".join(
    f"  {name:<20}{kind.summary}\n{'':<24}{' '.join(map(flag, flags_of(name)))}"
    for name, kind in KINDS.items()
)


def fit(
    kind: Annotated[
        str,
        typer.Argument(
            metavar="KIND", autocompletion=lambda: list(KINDS), help="The kind of model; see the list below."
        ),
    ],
    files: Files,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The model file to write.")],
    states: Annotated[
        str | None, typer.Option(metavar="N[,N...]", help="States, components or topics. A list is compared.")
    ] = None,
    latent_dim: Annotated[
        str | None, typer.Option(metavar="N[,N...]", help="Continuous latent dimensions. A list is compared.")
    ] = None,
    hidden: Annotated[
        str | None,
        typer.Option(metavar="N,N,...", help="Sizes of hidden layers, bottom first."),
    ] = None,
    lags: Annotated[
        int | None, typer.Option(metavar="N", help="Earlier frames that a frame depends on.")
    ] = None,
    neighbors: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Frames on each side that a CRF's network also sees."),
    ] = None,
    observations: Annotated[str | None, one_of(EMISSIONS, "What a cell holds")] = None,
    emission: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help=f"A state's family: {', '.join(FAMILIES)}. Or one for each column: step=gamma,turn=von-mises.",
        ),
    ] = None,
    components: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Make each state a mixture of N Gaussians.")
    ] = None,
    within_frame: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Let a binary cell see those before it, through N more units."),
    ] = None,
    transition: Annotated[
        str | None, one_of(("plain", "sticky", "sticky-hdp"), "The prior on switches")
    ] = None,
    covariance: Annotated[
        str | None, one_of(("full", "tied", "diagonal"), "The form of an AR-HMM's noise")
    ] = None,
    shared: Annotated[
        str | None, typer.Option(metavar="NAME,...", help="Params that all states share, such as weights.")
    ] = None,
    chains: Annotated[int | None, typer.Option(min=1, metavar="N", help="Chains of a factorial HMM.")] = None,
    split: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="The first N columns are one view, the rest the other."),
    ] = None,
    sparse: Annotated[bool, typer.Option("--sparse", help="Shrink needless loadings to zero.")] = False,
    network: Annotated[str | None, one_of(NETWORKS, "The encoder and the decoder")] = None,
    inference: Annotated[
        str | None, one_of(("frames", "pairs", "recurrent", "tridiagonal"), "What the encoder reads")
    ] = None,
    shape: Annotated[
        str | None,
        typer.Option(metavar="H,W", help="Frames are pictures of this size; a video is resized to it."),
    ] = None,
    variable: Variable = None,
    columns: Columns = None,
    inputs: Inputs = None,
    labels: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column or variable of known states.")
    ] = None,
    noise: Noise = None,
    subjects: Subjects = None,
    varying: Annotated[
        str | None,
        typer.Option(
            metavar="NAME,...", help="Params that differ between subjects.  [default: all that can]"
        ),
    ] = None,
    steps_per_beat: Annotated[
        int | None,
        typer.Option(min=1, max=96, metavar="N", help="Frames in a quarter note of a tune.  [default: 4]"),
    ] = None,
    validation: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Held-out data. The fit stops when their score stops rising."),
    ] = None,
    validation_variable: Annotated[
        str | None, typer.Option(metavar="NAME", help="Their variable, in those files or else in FILES.")
    ] = None,
    checkpoint: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Where to keep progress.  [default: the model file's name and .checkpoint]"
        ),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the model file, and the checkpoint of any other fit.")
    ] = False,
    method: Annotated[str | None, one_of(METHODS, "In place of the kind's own")] = None,
    iterations: Annotated[int | None, typer.Option(min=1, metavar="N", help="The most iterations.")] = None,
    learning_rate: Annotated[
        float | None, typer.Option(metavar="RATE", help="The largest step size, for a model with networks.")
    ] = None,
    fixed: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=JSON", help="Hold a param, as in means=[[0],[null]]. A null entry stays free."
        ),
    ] = None,
    init: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=JSON", help="Start a param there. A zero probability stays."),
    ] = None,
    restarts: Annotated[int, typer.Option(min=1, metavar="N", help="Initialisations to try.")] = 1,
    folds: Annotated[
        int | None, typer.Option(min=2, metavar="N", help="Held-out folds, to compare sizes.  [default: 4]")
    ] = None,
    keep_outliers: Annotated[
        bool, typer.Option("--keep-outliers", help="Fit gross outliers, rather than treat them as missing.")
    ] = False,
    plot: Plot = None,
    memory: Memory = None,
    coordinator: Coordinator = None,
    num_processes: NumProcesses = None,
    process_id: ProcessId = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Fit a model to sequences, and save it. If it is interrupted, the same command resumes."""
    from conjugax.cli.models.data import listed
    from conjugax.cli.models.subjects import column_or_table
    from conjugax.cli.models.training import fit_files
    from conjugax.io.sequences.sequence import Choice

    settings: dict[str, Any] = {
        "states": whole_numbers(states, "states"),
        "latent_dim": whole_numbers(latent_dim, "latent_dim"),
        "hidden": whole_numbers(hidden, "hidden"),
    }
    settings |= {"lags": lags, "observations": observations, "transition": transition, "chains": chains}
    settings |= {
        "split": split,
        "sparse": sparse or None,
        "neighbors": neighbors,
        "within_frame": within_frame,
    }
    settings |= {"network": network, "inference": inference, "emission": emission, "components": components}
    settings |= {"covariance": covariance, **listed(shared=shared)}
    roles = listed(columns=columns, inputs=inputs, labels=labels, noise=noise)
    modelled = roles.pop("columns", None)
    if named := named_families(emission):
        if modelled is not None:
            raise ModelError("--emission already names the columns. Leave out --columns.")
        modelled = tuple(named)
    column, subject_table = column_or_table(subjects)
    roles |= column
    choice = Choice(variable, modelled, roles, steps_per_beat=steps_per_beat, shape=picture_shape(shape))
    with job(coordinator, num_processes, process_id) as process:
        model = next(iter(candidates(kind, settings).values()))
        comparison, summary = fit_files(
            kind,
            settings,
            files,
            choice,
            output,
            subject_table=subject_table,
            varying=listed(varying=varying).get("varying"),
            validation=validation,
            validation_variable=validation_variable,
            checkpoint=checkpoint,
            overwrite=overwrite,
            folds=folds,
            keep_outliers=keep_outliers,
            plot=plot,
            quiet=quiet,
            process=process,
            method=method_of(model, method, iterations, learning_rate),
            init=_params("--init", init),
            fixed=_params("--fixed", fixed),
            restarts=restarts,
            memory=memory,
            seed=seed,
        )
    if process.is_first:
        for line in comparison:
            typer.echo(line)
        show({**summary, "Saved": output})


def _params(option: str, texts: list[str] | None) -> dict[str, Any] | None:
    """The params that a repeated option gives as NAME=JSON."""
    params = {}
    for name, _, entries in (text.partition("=") for text in texts or ()):
        if name in params:
            raise ModelError(f"{option} gives {name!r} twice.")
        try:
            params[name] = json.loads(entries)
        except ValueError as error:
            example = "transition=[[null,null],[0,1]]"
            raise ModelError(f"{option} {name}: give a number or a JSON list, as in {example}.") from error
    return params or None
