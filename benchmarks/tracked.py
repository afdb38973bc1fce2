"""An animal drawn from the keypoint model's own equations, in NumPy."""

from typing import NamedTuple

import numpy as np

LENGTH = 100.0  # pixels


class Animal(NamedTuple):
    points: np.ndarray  # (T, P, D), free of noise
    aligned: np.ndarray
    centroid: np.ndarray
    heading: np.ndarray
    states: np.ndarray


def turn(points, angle):
    planar = (points[..., 0] + 1j * points[..., 1]) * np.exp(1j * angle)[..., None]
    return np.concatenate([planar.real[..., None], planar.imag[..., None], points[..., 2:]], -1)


def animal(rng, frames, dims, keypoints=8, size=2, states=3, bout=30):
    """In each state the pose swings about a posture of its own, at a frequency of its own."""
    body = np.random.default_rng(0)
    shape = body.normal(0, 0.08, (keypoints, dims))
    shape[:, 0] = np.linspace(0.5, -0.5, keypoints)
    loadings = body.normal(0, 0.03, (keypoints, dims, size))
    postures, frequencies = body.normal(0, 1, (states, size)), np.linspace(0.3, 0.9, states)

    changes = np.cumsum(rng.integers(1, states, frames)) % states
    labels = np.repeat(changes, rng.integers(bout // 2, 3 * bout // 2, frames))[:frames]
    pose = rng.normal(0, 0.08, (frames, size))
    for t, state in list(enumerate(labels))[2:]:
        before, earlier = pose[t - 1] - postures[state], pose[t - 2] - postures[state]
        pose[t] += postures[state] + 1.8 * np.cos(frequencies[state]) * before - 0.81 * earlier

    aligned = shape + np.einsum("pdm,tm->tpd", loadings, pose)
    aligned = LENGTH * (aligned - aligned.mean(1, keepdims=True))
    centroid = 400 + np.cumsum(rng.normal(0, 2, (frames, dims)), 0)
    heading = np.cumsum(rng.normal(0, 0.1, frames))
    return Animal(turn(aligned, heading) + centroid[:, None], aligned, centroid, heading, labels)


def jittered(rng, points, noise=0.5, share=0.02, leap=15.0):
    """With Gaussian noise on every point, and Cauchy noise on a share of them."""
    wrong = rng.random(points.shape[:2]) < share
    leaps = leap * rng.normal(size=points.shape) / np.abs(rng.normal(size=(*wrong.shape, 1)))
    return points + rng.normal(0, noise, points.shape) + wrong[..., None] * leaps


def boundary_agreement(found, truth, slack=2):
    """The shares of the found changes of state that are near a true one, and of the true that are near one found."""
    found, truth = (np.flatnonzero(np.diff(labels)) for labels in (found, truth))
    near = np.abs(found[:, None] - truth) <= slack
    return near.any(1).mean(), near.any(0).mean()


def principal_poses(points, heading, size):
    """What an AR-HMM is given: white components of the centred points, here aligned by their true heading."""
    aligned = turn(points - points.mean(1, keepdims=True), -heading).reshape(len(points), -1)
    return np.linalg.svd(aligned - aligned.mean(0), full_matrices=False)[0][:, :size] * len(points) ** 0.5
