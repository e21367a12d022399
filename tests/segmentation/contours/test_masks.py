import numpy as np
from scipy import ndimage

from medmrf import Grid, Image
from medmrf.segmentation.contours.masks import masks_of
from medmrf.shapes.mesh import Mesh

GRID = Grid.upright((60, 60))
RADII = np.hypot(*(np.indices(GRID.shape) - 30.0))


def circle(radius, centre=(30, 30)):
    angles = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    return centre + radius * np.column_stack([np.sin(angles), np.cos(angles)])


def mesh(*contours):
    return Mesh.contours(np.vstack(contours), [len(points) for points in contours])


def test_a_crack_is_closed_and_a_true_gap_is_not():
    meshes = {"wall": mesh(circle(25), circle(16)), "core": mesh(circle(14))}
    wall = np.minimum(25 - RADII, RADII - 15)
    masks = masks_of(meshes, GRID, True, Image(np.array([wall, 15 - RADII]), GRID, meshes))
    assert (masks["wall"] ^ masks["core"])[RADII < 24].all()
    assert masks["core"][RADII < 14.9].all()

    apart = 9 * np.array([wall - 1, 14 - RADII])
    masks = masks_of(meshes, GRID, True, Image(np.clip(apart, -12, 12), GRID, meshes))
    assert not (masks["wall"] | masks["core"])[np.abs(RADII - 15) < 0.5].any()


def test_a_wall_stays_whole_where_its_hole_and_its_neighbours_cut_it():
    meshes = {
        "wall": mesh(circle(20), circle(15, (30, 36))),
        "core": mesh(circle(8, (30, 44))),
        "neighbour": mesh(circle(7, (30, 9))),
    }
    masks = masks_of(meshes, GRID, True, None)
    assert [ndimage.label(mask)[1] for mask in masks.values()] == [1, 1, 1]
    assert ndimage.binary_fill_holes(masks["wall"])[masks["core"]].all()
    assert np.sum(list(masks.values()), axis=0).max() == 1


def test_both_pieces_of_a_structure_are_kept():
    masks = masks_of({"pair": mesh(circle(9, (30, 15)), circle(3, (30, 45)))}, GRID, True, None)
    assert ndimage.label(masks["pair"])[1] == 2
