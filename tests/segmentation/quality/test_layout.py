import numpy as np
import pytest

import medmrf
from medmrf.segmentation.quality.calibration import true_layout
from medmrf.segmentation.quality.layout import Layout, LayoutSettings, layout_of
from medmrf.segmentation.stages import StructureFit
from medmrf.shapes.boxes import subgrid

SPACING = (8, 2, 2)


def ventricle(seed):
    """A cone whose wide end is cut by the first slice, and a ball beside it."""
    random = np.random.default_rng(seed)
    slices = random.integers(9, 12)
    z, y, x = np.indices((slices, 40, 44)) - np.reshape([0, *random.uniform(18, 22, 2)], (3, 1, 1, 1))
    cone = np.hypot(y, x) < random.uniform(8, 10) * (1 - z / (slices - 1)) ** 0.5
    ball = (np.hypot(y, x - 14) < random.uniform(3, 4)) & (z < slices / 2)
    return {"cone": cone, "ball": ball}


def case_of(masks, grid=None):
    shape = masks["cone"].shape
    return medmrf.Case(
        medmrf.Image(np.zeros(shape), grid or medmrf.Grid.upright(shape, SPACING)), masks=masks
    )


def learnt(count):
    names = ["cone", "ball"]
    return Layout.learnt(
        names, [true_layout(case_of(ventricle(n)), names) for n in range(count)], LayoutSettings()
    )


LAYOUT = learnt(20)


def reason(case, layout=LAYOUT):
    return layout.reason(
        {name: StructureFit(mask=mask) for name, mask in case.masks.items()}, case.image.grid
    )


def changed(change, spacing=SPACING):
    masks = {name: change(mask) for name, mask in ventricle(99).items()}
    return case_of(masks, medmrf.Grid.upright(masks["cone"].shape, spacing))


@pytest.mark.parametrize("count", [2, 3, 5, 20])
def test_ordinary_scans_pass_however_few_the_training_cases(count):
    layout = learnt(count)
    assert sum(bool(reason(case_of(ventricle(seed)), layout)) for seed in range(100, 140)) <= 2


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (changed(lambda mask: mask[:5]), "head edge further than in training: is it cut off"),
        (changed(lambda mask: mask[4:]), "shorter from feet to head"),
        (changed(lambda mask: mask[:, 17:]), "front edge"),
        (changed(lambda mask: mask[::-1]), "other way round from feet to head"),
        (changed(lambda mask: mask[..., ::-1]), "other way round from right to left"),
        (changed(lambda mask: mask.swapaxes(0, 1), (2, 8, 2)), "another plane"),
        (changed(lambda mask: mask.swapaxes(1, 2)), "than in any training scan"),
    ],
)
def test_a_spoilt_scan_is_told_what_is_wrong_with_it(case, words):
    assert words in reason(case)


def test_the_order_of_storage_and_a_masks_box_change_nothing():
    masks = ventricle(0)
    grid = case_of(masks).image.grid
    whole = layout_of({name: ((), mask) for name, mask in masks.items()}, grid)
    affine = subgrid(grid, np.array([grid.shape[0] - 1, 0, 0]), np.array(grid.shape)).affine * (-1, 1, 1, 1)
    stored = {name: mask[::-1].swapaxes(0, 2) for name, mask in masks.items()}
    other = case_of(stored, medmrf.Grid(grid.shape[::-1], affine[:, [2, 1, 0, 3]]))
    assert true_layout(other, list(masks)) == pytest.approx(whole)


def test_a_partly_labelled_case_says_nothing_of_the_organs():
    measures = true_layout(case_of({"cone": ventricle(0)["cone"]}), ["cone", "ball"])
    assert {kind for kind, _, _ in measures} == {"step"}
