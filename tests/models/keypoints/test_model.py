"""`KeypointSLDS`, and the kind of syllable built on it. Every fit has one shape, so that all share their programs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import conjugax as cx
from benchmarks.tracked import animal, boundary_agreement, jittered, principal_poses
from conjugax import behavior, simulate
from conjugax.behavior.kinds import kind_named
from conjugax.errors import DataError, ModelError
from conjugax.io import Recording
from tests.manual import pages

SEQUENCES, FRAMES, KEYPOINTS, STATES, NOISE = 4, 600, 7, 6, 0.5
MODEL = cx.KeypointSLDS(STATES, 4, transition=cx.transitions.StickyHDP(1e4), sweeps=6)
METHOD = cx.Gibbs(40, draws=0)


def apart(array):
    return np.split(np.float32(array), SEQUENCES)


def fit(points, confidence):
    return cx.fit(MODEL, apart(points), confidence=apart(confidence), method=METHOD)


def ask(query, points, confidence):
    return np.concatenate(query(apart(points), confidence=apart(confidence)))


def errors(points, truth):
    return np.linalg.norm(points - truth.points, axis=-1)


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(0)
    truth = animal(rng, SEQUENCES * FRAMES, 2, KEYPOINTS, size=4, states=STATES)
    confidence = rng.uniform(0.3, 1, truth.points.shape[:2])
    points = jittered(rng, truth.points, NOISE / np.sqrt(confidence)[..., None])
    return truth, points, confidence, fit(points, confidence)


def test_boundaries_survive_jitter_that_breaks_an_arhmm(case):
    truth, points, confidence, fitted = case
    ours = boundary_agreement(ask(fitted.states, points, confidence), truth.states)

    # The AR-HMM sets out from the true states, and is told the true heading.
    poses, model = principal_poses(points, truth.heading, 4), cx.ARHMM(STATES, 3, transition=MODEL.transition)
    start = {"initial": np.full(STATES, 1 / STATES), "transition": 0.94 * np.eye(STATES) + 0.01}
    rows = np.hstack([*(np.roll(poses, lag, 0) for lag in (1, 2, 3)), np.ones((len(poses), 1))])
    members = truth.states == np.arange(STATES)[:, None]
    weights = np.stack([np.linalg.lstsq(rows[own], poses[own])[0].T for own in members])
    start["weights"], start["biases"] = np.stack(np.split(weights[..., :-1], 3, -1), 1), weights[..., -1]
    start["covariances"] = [
        np.cov((poses - rows @ w.T)[own].T) for w, own in zip(weights, members, strict=True)
    ]
    theirs = boundary_agreement(cx.Fitted.from_params(model, start).states(poses), truth.states)
    assert min(ours) > 0.85
    assert theirs[0] < ours[0] - 0.2


def test_the_noise_is_estimated_and_removed(case):
    truth, points, confidence, fitted = case
    assert_allclose(fitted.params["noise_variances"] ** 0.5, NOISE, rtol=0.3)
    assert fitted.params["step_variance"] ** 0.5 == pytest.approx(2, rel=0.15)
    before, after = errors(points, truth), errors(ask(fitted.reconstruct, points, confidence), truth)
    assert np.median(after) < 0.8 * np.median(before)
    assert np.quantile(after[before > 10], 0.95) < 3


def test_points_that_freeze_jump_or_are_never_seen(case):
    truth, points, confidence, _ = case
    points, confidence = points.copy(), confidence.copy()
    frozen, jumped, hidden = np.s_[100:400, 0], np.s_[700:730, 3], np.s_[1200:1800, 5]
    points[frozen], confidence[hidden], confidence[2000:2020] = points[100, 0], 0, 0
    points[jumped] += 500
    fitted = fit(points, confidence)
    after = errors(ask(fitted.reconstruct, points, confidence), truth)
    assert np.isfinite(after).all()
    assert max(np.quantile(after[part], 0.9) for part in (frozen, jumped, hidden)) < 3
    assert min(boundary_agreement(ask(fitted.states, points, confidence), truth.states)) > 0.8


def test_units_origin_and_camera_angle_do_not_matter(case):
    _, points, confidence, fitted = case
    moved = (points[..., ::-1] * [-1, 1] + 300) / 730
    again = fit(moved, confidence)
    same = ask(again.states, moved, confidence) == ask(fitted.states, points, confidence)
    assert same.mean() > 0.98
    assert_allclose(again.params["noise_variances"] * 730**2, fitted.params["noise_variances"], rtol=0.15)


@pytest.mark.parametrize(
    ("shape", "confidence", "error", "message"),
    [
        ((50, 14), None, DataError, r"Reshape each sequence to \(frames, keypoints, coordinates\)"),
        ((50, 7, 4), None, DataError, "2 or 3 coordinates"),
        ((50, 3, 2), None, ModelError, "latent_dim of at most 3"),
        ((50, 7, 2), np.ones((50, 6)), DataError, "6 columns, but should have 7"),
        ((50, 7, 2), np.full((50, 7), -1), DataError, "confidence, frame 0, column 0 is -1"),
        ((50, 7, 2), np.full((50, 7), np.nan), DataError, "needs a finite confidence"),
        ((50, 7, 2), np.zeros((50, 7)), DataError, "no body to pose"),
    ],
)
def test_mistakes_are_named(shape, confidence, error, message):
    with pytest.raises(error, match=message):
        cx.fit(MODEL, np.random.default_rng(0).normal(size=shape), confidence=confidence)


@pytest.mark.parametrize("persistence", [-0.1, 1, np.nan])
def test_a_persistence_is_a_share(persistence):
    with pytest.raises(ModelError, match="persistence"):
        cx.KeypointSLDS(2, 2, persistence=persistence)


@pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")
def test_the_pipeline_finds_syllables_denoises_and_labels_alike_again(tmp_path):
    mice = simulate.mice(per_group=SEQUENCES // 2, seconds=FRAMES / 30)
    spoiled = [mouse.positions.copy() for mouse in mice]
    spoiled[0][100:400, 0], spoiled[2][:, 4] = spoiled[0][99, 0], np.nan
    spoiled[1][200:230, 6] += 500
    recordings = [
        Recording(m.name, m.keypoints, own, m.confidence) for m, own in zip(mice, spoiled, strict=True)
    ]
    result = behavior.segment(recordings, fps=30, kind="keypoint-slds", num_states=STATES, check=False)
    found = [result.syllables[mouse.name] for mouse in mice]
    assert result.bouts()["duration"].median() == pytest.approx(0.4, rel=0.15)
    assert behavior.agreement(found, [mouse.syllables for mouse in mice])["nmi"] > 0.45

    params = result.segmenter.fitted.params
    assert_allclose(
        params["dynamics_weights"][:, 0], np.tile(0.5 ** (8 / 12) * np.eye(4), (STATES, 1, 1)), atol=1e-3
    )
    assert params["step_variance"].max() > 4 * params["step_variance"].min()
    assert result.usage().min() > 0.005

    track = result.tracks[mice[1].name]
    assert np.isfinite(track.points[track.present]).all()
    assert np.nanmedian(np.abs(track.points * track.body_length - mice[1].positions)[200:230, 6]) < 5
    nose = (track.points[:, 0] - track.centre) @ [1, 1j]
    assert np.abs(np.angle(np.mean(nose * np.exp(-1j * track.heading)))) < 0.1

    result.segmenter.save(tmp_path / "model.cjx")
    again = behavior.Segmenter.load(tmp_path / "model.cjx").apply(recordings[::-1], fps=30)
    assert_array_equal([again.syllables[mouse.name] for mouse in mice], found)


def test_the_tail_is_left_out_unless_the_run_modelled_it(case):
    _, points, confidence, fitted = case

    def decoded(points, confidence):
        is_trunk = np.arange(points.shape[1]) < points.shape[1] - 1
        steps = np.dstack([points, confidence, 0 * confidence, np.broadcast_to(is_trunk, confidence.shape)])
        return kind_named("keypoint-slds").decode(fitted, apart(steps))[0]

    whole = decoded(points, confidence)  # as in a run of format 1
    swinging = np.random.default_rng(0).normal(0, 100, points[:, :1].shape)
    trunk = decoded(np.hstack([points, swinging]), np.hstack([confidence, confidence[:, :1]]))
    assert np.isfinite(whole.denoised.points).all()
    assert np.isnan(trunk.denoised.points[:, -1]).all()
    assert_array_equal(trunk.denoised.points[:, :-1], whole.denoised.points)
    assert_array_equal(trunk.states, whole.states)


def test_the_manuals_example():
    page = pages.python("docs/reference/models/keypoint-slds.md")
    assert np.nanmedian(np.abs(np.subtract(page.denoised, page.points))) < 1.5  # pixels, of a body of 75
