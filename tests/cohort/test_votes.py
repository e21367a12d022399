import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medmrf.cohort.codes import Codebook
from medmrf.cohort.decision import decide
from medmrf.cohort.votes import FusionSettings, Votes, joint_votes, joint_weights


def slow_shares(target, atlases, labels, is_disputed, patch, search, settings):
    def padded(image):
        values = image[:, is_disputed]
        mean, deviation = (each.reshape(-1, *[1] * len(patch)) for each in (values.mean(1), values.std(1)))
        return np.pad((image - mean) / deviation, [(0, 0)] + [(8, 8)] * len(patch), "edge")

    def box(radii):
        return sorted(
            itertools.product(*(range(-r, r + 1) for r in radii)), key=lambda step: np.dot(step, step)
        )

    def normalised(image, centre):
        values = np.array([image[(slice(None), *(centre + step))] for step in box(patch)]).ravel()
        return (values - values.mean()) / np.sqrt(values.var() + settings.noise_share**2)

    target, atlases = padded(target), list(map(padded, atlases))
    labels = np.pad(labels, [(0, 0)] + [(8, 8)] * len(patch), "edge")
    voxels, tallies = np.argwhere(is_disputed) + 8, {}
    for centre in map(np.array, {tuple(voxel + step) for voxel in voxels for step in box(patch)}):
        wanted = normalised(target, centre)
        shifts = [
            max(box(search), key=lambda shift: max(wanted @ normalised(atlas, centre + shift), 1e-4))
            for atlas in atlases
        ]
        errors = np.abs([normalised(a, centre + s) - wanted for a, s in zip(atlases, shifts, strict=True)])
        (weights,) = joint_weights((errors @ errors.T / len(wanted))[None], settings)
        for step, (own, shift, weight) in itertools.product(
            box(patch), zip(labels, shifts, weights, strict=True)
        ):
            tallies.setdefault(tuple(centre + step), np.zeros(3))[own[tuple(centre + step + shift)]] += weight
    return np.array([tallies[tuple(voxel)] / len(box(patch)) for voxel in voxels])


@pytest.mark.parametrize(
    ("shape", "spacing", "channels", "patch", "search"),
    [
        ((5, 7), (1, 1), 2, (2, 2), (1, 1)),
        ((2, 3, 4), (1, 1, 1), 1, (1, 1, 1), (1, 1, 1)),
        ((1, 4, 5), (8, 1, 1), 1, (0, 2, 2), (0, 1, 1)),
    ],
)
def test_the_votes_equal_those_of_plain_loops(shape, spacing, channels, patch, search):
    random, settings = np.random.default_rng(0), FusionSettings(search_radius=1)
    target, *atlases = random.normal(size=(4, channels, *shape)).astype(np.float32)
    labels = random.integers(0, 3, (3, *shape)).astype(np.uint16)
    votes = joint_votes(target, atlases, labels, np.array(spacing, float), settings)
    found = np.zeros((len(votes.labels), 3))
    np.add.at(found, (np.arange(len(found))[:, None], votes.labels), votes.shares)
    expected = slow_shares(target, atlases, labels, votes.is_disputed, patch, search, settings)
    # Beyond the edge, patches repeat, and rounding decides between equal matches.
    assert np.abs(found - expected).mean() < 0.01
    assert (np.diff(votes.shares) <= 0).all()


def test_atlases_that_err_alike_share_one_weight():
    errors = np.array([[[2, 2, 0], [2, 2, 0], [0, 0, 2]]], np.float32)
    assert joint_weights(errors, FusionSettings(ridge=0.001))[0] == pytest.approx([0.25, 0.25, 0.5], abs=1e-3)


@given(st.integers(0, 10_000), st.sampled_from([0.05, 0.3, 2.0]))
def test_the_decision_is_the_optimum_of_the_whole_energy(seed, smoothness):
    random, is_disputed = np.random.default_rng(seed), np.ones((2, 3), bool)
    labels = np.array([random.permutation(4)[:3] for _ in range(6)])
    shares = -np.sort(-random.dirichlet([0.7] * 3, 6))
    flat = np.zeros((1, 2, 3), np.float32)
    votes, settings = Votes(is_disputed, labels, shares), FusionSettings(smoothness=smoothness)
    choices, _ = decide(votes, flat, np.ones(2), settings, "exact")

    def energy(chosen):
        grid = labels[range(6), chosen].reshape(2, 3)
        cuts = np.count_nonzero(np.diff(grid, axis=0)) + np.count_nonzero(np.diff(grid, axis=1))
        return smoothness * cuts - np.log(shares[range(6), chosen]).sum()

    assert energy(choices) == pytest.approx(min(map(energy, itertools.product(range(3), repeat=6))))


@given(st.integers(0, 10_000))
def test_overlapping_masks_come_back_from_their_codes(seed):
    random, codebook = np.random.default_rng(seed), Codebook()
    cases = [{name: random.random((4, 5)) < random.random() ** 2 for name in "abc"} for _ in range(2)]
    for masks, codes in [(masks, codebook.encoded(masks, (4, 5))) for masks in cases]:
        decoded = codebook.decoded(codes, ["a", "b", "c", "unseen"])
        assert all(np.array_equal(decoded[name], mask) for name, mask in masks.items())
        assert not decoded["unseen"].any()
