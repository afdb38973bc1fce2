"""`conjugax demo`."""

from conjugax.cli.options import Overwrite, Quiet, Seed
from conjugax.cli.syllables.options import Kind, Output, print_summary
from conjugax.cli.terminal import progress

_FPS = 30


def demo(
    output: Output,
    kind: Kind = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Simulate two groups of mice with known syllables, segment them, and score the result."""
    from conjugax import behavior, simulate
    from conjugax.behavior.cohort import COHORT_ENTRIES, require_no_recordings, write_cohort
    from conjugax.report.run.folder import RUN_ENTRIES, command_of, new_run, run_output
    from conjugax.report.run.summary import summary
    from conjugax.runtime import swap

    mice = simulate.mice(fps=_FPS, seed=seed)
    entries = RUN_ENTRIES + COHORT_ENTRIES
    swap.settle(output)
    require_no_recordings(output, run_output(output, "demo", entries).earlier)
    again = command_of(output) == "demo"
    with new_run(output, "demo", entries, overwrite or again) as run, progress(quiet) as advance:
        files = write_cohort(mice, run.staging)
        result = behavior.segment(files, fps=_FPS, kind=kind, num_states=12, seed=seed, progress=advance)
        scores = behavior.agreement(
            [result.syllables[each.name] for each in mice], [each.syllables for each in mice]
        )
        recovery = {
            "Recovery": f"the {len(simulate.Mouse.syllable_names)} true syllables are recovered with accuracy "
            f"{scores['accuracy']:.2f} and normalised mutual information {scores['nmi']:.2f}, where 1 is perfect"
        }
        run.write(result, advance, {"recovery": scores, "remarks": recovery})
    print_summary(summary(result) | recovery, output)
