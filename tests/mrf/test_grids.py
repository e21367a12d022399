import itertools

import numpy as np
import pytest

from medmrf.mrf.grids import Lattice
from medmrf.runtime.errors import InputError


@pytest.mark.parametrize("shape", [(5,), (1, 1), (3, 4), (2, 1, 4), (3, 4, 2), (2, 3, 2, 2)])
def test_edges_join_exactly_the_neighbours_inside_the_mask(shape):
    mask = np.random.default_rng(0).random(shape) < 0.8
    cells, spacing = np.argwhere(mask), np.arange(2.0, 2 + len(shape))
    for connectivity in range(1, len(shape) + 1):
        lattice = Lattice(shape, mask, connectivity=connectivity, spacing=spacing)
        steps = {(p, q): cells[q] - cells[p] for p, q in itertools.combinations(range(len(cells)), 2)}
        near = {
            ends: step
            for ends, step in steps.items()
            if abs(step).max() == 1 and abs(step).sum() <= connectivity
        }
        assert list(map(tuple, lattice.edges)) == list(near)
        assert np.allclose(lattice.lengths, [np.linalg.norm(step * spacing) / 2 for step in near.values()])


def test_labels_go_back_to_their_cells():
    lattice = Lattice((2, 3), [[0, 255, 255], [255, 0, 0]])
    labels = lattice.to_nodes(np.arange(6, dtype=np.uint8).reshape(2, 3))
    assert lattice.to_array(labels).tolist() == [[-1, 1, 2], [3, -1, -1]]
    assert np.isnan(lattice.to_array(labels, np.nan)[0, 0])


def test_contrast_weakens_edges_and_bytes_do_not_wrap():
    lattice, image = Lattice((3,)), np.array([[200, 0], [200, 0], [170, 40]], np.uint8)
    assert np.allclose(lattice.contrast_weights(image, sigma=50), [1, np.exp(-0.5)])
    assert np.allclose(lattice.contrast_weights(image), [1, np.exp(-1)])
    assert lattice.contrast_weights(np.zeros(3)).tolist() == [1, 1]


def test_the_energy_adds_up_and_ignores_what_is_masked():
    unary = np.array([[[1, 2], [3, 4]], [[5, 6], [np.nan, np.nan]]])
    lattice = Lattice((2, 2), [[1, 1], [1, 0]], spacing=(2, 1))
    assert lattice.energy(unary, 10)([0, 1, 1]) == 11 + 10 + 5
    assert lattice.energy(unary, 10, table=[[0, 3], [7, 0]])([0, 1, 0]) == 10 + 30
    assert lattice.energy(unary, 10, image=[[0, 1], [0, np.nan]], sigma=1)([0, 1, 0]) == pytest.approx(
        10 + 10 * np.exp(-0.5)
    )


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Lattice((2, 0)), "shape must be"),
        (lambda: Lattice((10**5, 10**5)), "fewer than"),
        (lambda: Lattice((2, 2), np.ones((2, 3))), "mask has shape"),
        (lambda: Lattice((2, 2), np.zeros((2, 2))), "mask is empty"),
        (lambda: Lattice((2, 2), connectivity=4), "connectivity"),
        (lambda: Lattice((2, 2), spacing=(1, 0)), "spacing"),
        (lambda: Lattice((2, 3)).energy(np.zeros((4, 2, 3))), "unary has shape"),
        (lambda: Lattice((2, 3)).energy(np.zeros((2, 3))), "then the labels"),
        (lambda: Lattice((2,)).energy(np.zeros((2, 3)), -1), "smoothness"),
        (lambda: Lattice((2,)).energy(np.zeros((2, 3)), sigma=1), "no image"),
        (lambda: Lattice((2,)).contrast_weights([0, np.nan]), "image holds NaN"),
        (lambda: Lattice((2,)).to_array([0, 1, 2]), "2 nodes"),
    ],
)
def test_bad_input_is_refused(build, cause):
    with pytest.raises(InputError, match=cause):
        build()
