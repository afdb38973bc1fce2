"""Writes files of the current format versions, from simulated data: `python -m tests.released.make`.

Run it when a format gets a new version or a model is added. It never replaces a file.
"""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np

import conjugax as cx
from benchmarks.cohorts import crops_of
from conjugax.fitting.model_file import FORMAT_VERSION
from conjugax.report.run.record import RUN_FORMAT
from tests.models.catalogue import BITS, CASES, COUNTS, INPUTS, REAL, Case
from tests.released.scoring import save_case, score

HERE = Path(__file__).absolute().parent
_NETWORKS = {"encoder": cx.nets.MLP(4), "decoder": cx.nets.MLP(4), "pretraining": 0}
_BRIEFLY = cx.NaturalGradient(iterations=25, holdout=0.0)
_SUBJECTS = {"subjects": ["first", "second", "second"]}
# Between them and `CASES`, every emission and transition, subjects, and each way to store an autoencoder's prior.
VARIANTS = {
    "hmm-student-t": Case(cx.HMM(2, transition="sticky-hdp", emission="student-t")),
    "hmm-low-rank": Case(
        cx.HMM(2, transition=cx.transitions.Sticky([5, 50]), emission=cx.emissions.Gaussian(rank=1))
    ),
    "arhmm-shared": Case(cx.ARHMM(2, covariance="tied", shared="weights")),
    "hmm-prior": Case(cx.HMM(2, emission=cx.emissions.Gaussian(prior={"means": 1}, prior_frames=[2, 5]))),
    "hmm-bernoulli": Case(cx.HMM(2, emission="bernoulli"), BITS),
    "hmm-categorical": Case(cx.HMM(2, emission="categorical"), BITS),
    "hmm-multinomial": Case(cx.HMM(2, emission="multinomial"), COUNTS),
    "hmm-gaussian-mixture": Case(cx.HMM(2, emission="gaussian-mixture")),
    "hmm-columns": Case(
        cx.HMM(2, emission={"a": "gamma", "b": "negative-binomial", "c": "categorical"}), COUNTS
    ),
    "hmm-von-mises": Case(cx.HMM(2, emission="von-mises"), BITS),
    "glm-hmm-count": Case(cx.GLMHMM(2, observations="count"), COUNTS, INPUTS),
    "glm-hmm-category": Case(cx.GLMHMM(2, observations="category"), BITS, INPUTS),
    "lds-binary": Case(cx.LDS(2, observations="binary"), BITS, INPUTS),
    "rslds-count": Case(cx.SLDS(2, 2, recurrent=True, observations="count"), COUNTS),
    "hmm-subjects": Case(cx.HMM(2), covariates=_SUBJECTS),
    "glm-hmm-subjects": Case(cx.GLMHMM(2), BITS, INPUTS | _SUBJECTS, fixed={"initial": [0.5, 0.5]}),
    "svae-slds": Case(cx.SVAE(cx.SLDS(2, 2), **_NETWORKS), REAL, method=_BRIEFLY),
}


def models(folder):
    folder.mkdir(exist_ok=True)
    for name, case in (CASES | VARIANTS).items():
        if not (path := folder / f"{name}.cjx").exists():
            case.fit().save(path)
            save_case(path, case.data, case.known)
            path.with_suffix(".json").write_text(json.dumps(score(path)) + "\n")


def study(run, mice):
    """Gives a run every column and every record that a later command adds."""
    kinds = [name if name in ("rear", "groom") else "other" for name in mice[0].syllable_names]
    cx.report.teach_into(run, {mouse.name: np.take(kinds, mouse.syllables) for mouse in mice})
    cx.report.add_structure(run, states=2)
    groups = run / "groups.csv"
    groups.write_text("recording,group\n" + "".join(f"{mouse.name},{mouse.group}\n" for mouse in mice))
    cx.report.measure_into(run / "measures", run, groups, bins=10)
    cx.report.compare_into(run / "compare", run, groups)
    # Nothing reads the figures, which would be most of the folder's size.
    for figures in list(run.rglob("figures")):
        shutil.rmtree(figures)


def runs(folder):
    """One taught and studied run with its recordings, and the model file of every other kind of run."""
    folder.mkdir()
    mice = cx.simulate.mice(per_group=2, seconds=55, fps=15)
    recordings = [
        cx.io.Recording(mouse.name, mouse.keypoints, mouse.positions, mouse.confidence) for mouse in mice
    ]
    np.savez_compressed(
        folder / "recordings.npz",
        names=[mouse.name for mouse in mice],
        keypoints=mice[0].keypoints,
        positions=[mouse.positions for mouse in mice],
        confidence=[mouse.confidence for mouse in mice],
    )
    labels = {mouse.name: np.take(mouse.syllable_names, mouse.syllables) for mouse in mice}
    result = cx.behavior.segment(recordings, fps=15, num_states=4, labels=labels)
    cx.report.write_run(result.named({1: "move", 3: "move"}), folder / "run")
    study(folder / "run", mice)
    for kind in "arhmm", "keypoint-slds", "svae":
        cx.behavior.segment(recordings, fps=15, kind=kind, num_states=2, check=False).segmenter.save(
            folder / f"{kind}.cjx"
        )
    crops = crops_of(cx.simulate.depth_video(2, 600, 12)[0])
    cx.behavior.segment(crops, num_states=2, check=False).segmenter.save(folder / "video.cjx")


if __name__ == "__main__":
    warnings.simplefilter("ignore", cx.errors.ConjugaxWarning)
    models(HERE / f"models-{FORMAT_VERSION}")
    if not (HERE / f"runs-{RUN_FORMAT}").exists():
        runs(HERE / f"runs-{RUN_FORMAT}")
