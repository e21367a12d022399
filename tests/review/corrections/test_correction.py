from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import medmrf
from medmrf.imaging.image import Image
from medmrf.review.corrections.correction import Correction
from medmrf.review.corrections.cuts import CutSettings
from medmrf.review.corrections.doubt import most_doubtful
from medmrf.review.corrections.edits import Edit, arrays_of
from medmrf.review.corrections.following import fitting_meshes
from medmrf.review.corrections.layers import MaskLayers
from medmrf.runtime.errors import InputError
from medmrf.shapes.raster import fill

MODELS = Path(__file__).parents[2] / "files" / "stored"


def ball(shape, centre, radius, spacing=1):
    return np.linalg.norm((np.moveaxis(np.indices(shape), 0, -1) - centre) * spacing, axis=-1) <= radius


def correction_of(masks, voxels=None, spacing=None, values=None, arrays=None, **options):
    shape = next(iter(masks.values())).shape
    image = Image.from_array(np.zeros(shape) if voxels is None else voxels, spacing)
    return Correction(image, MaskLayers.of_masks(masks, values or {}), arrays or {}, **options)


def do(correction, tool, structure, *points, **options):
    return correction.apply(Edit(tool, structure, np.array(points, float), **options))


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def depth_at(mask, point):
    signed = ndimage.distance_transform_edt(mask) - ndimage.distance_transform_edt(~mask)
    return ndimage.map_coordinates(signed, np.reshape(point, (-1, 1)), order=1)[0]


@pytest.mark.parametrize("shape", [(60, 70), (40, 60, 70)])
@pytest.mark.parametrize("tool", ["inside", "outside"])
def test_a_click_moves_the_nearby_boundary_past_itself_and_only_one_way(shape, tool):
    centre = np.array([20, 30, 30][-len(shape) :])
    disc = ball(shape, centre, 14)
    correction = correction_of({"organ": disc})
    click = (*centre[:-1], 47 if tool == "inside" else 42)
    do(correction, tool, "organ", click)
    mask = correction.masks["organ"]
    changed = mask & ~disc if tool == "inside" else disc & ~mask
    assert np.array_equal(changed, mask != disc) and changed[click] and changed.sum() > 20
    assert not changed[..., :31].any() and ndimage.label(mask)[1] == ndimage.label(~mask)[1] == 1


@pytest.mark.parametrize("most_cells", [40_000, 500])
@pytest.mark.parametrize("column", [38.5, 55.5])
def test_a_dragged_contour_ends_where_it_is_let_go_and_takes_its_landmarks(column, most_cells):
    disc = ball((60, 70), (30, 30), 16)
    turns = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    ring = 30 + 16 * np.column_stack([np.sin(turns), np.cos(turns)])
    correction = correction_of(
        {"organ": disc}, arrays={("landmarks", "organ"): ring}, settings=CutSettings(most_cells=most_cells)
    )
    do(correction, "drag", "organ", (30, 46.5), (30, column))
    mask, landmarks = correction.masks["organ"], correction.arrays["landmarks", "organ"]
    assert np.flatnonzero(mask[30]).max() == pytest.approx(column - 0.5, abs=0 if most_cells > 500 else 1)
    assert ndimage.label(~mask)[1] == 1 and (mask != disc).sum() > 40
    assert max(abs(depth_at(mask, point)) for point in landmarks) < 1.5
    assert np.array_equal(landmarks[8:17], ring[8:17]) and abs(landmarks[0, 1] - 46) > 2


def test_neighbouring_slices_follow_a_drag_but_not_the_brush():
    tube = np.broadcast_to(ball((60, 70), (30, 30), 16), (9, 60, 70))
    correction = correction_of({"organ": tube}, spacing=(5, 1, 1))
    do(correction, "drag", "organ", (4, 30, 46.5), (4, 30, 54.5))
    gained = (correction.masks["organ"] & ~tube).sum(axis=(1, 2))
    assert gained[4] > gained[3] == gained[5] > gained[2] > gained[0]
    correction.undo()
    do(correction, "brush", "organ", (4, 5, 50), (4, 5, 60), radius=2.0, axis=0)
    painted = correction.masks["organ"] & ~tube
    assert painted.sum() == painted[4].sum() == 5 * 11 + 8
    do(correction, "erase", "organ", (4, 5, 55), radius=9.0, axis=0)
    assert np.array_equal(correction.masks["organ"], tube)


def test_a_click_ends_a_structure_at_a_thick_slice_or_carries_it_there():
    truth = np.broadcast_to(ball((50, 50), (25, 25), 12), (8, 50, 50)) & (np.arange(8) >= 2)[:, None, None]
    correction = correction_of(
        {"organ": np.broadcast_to(truth[4], truth.shape)}, truth * 100.0, (10, 1.5, 1.5)
    )
    do(correction, "outside", "organ", (1, 24, 26))
    assert np.array_equal(correction.masks["organ"], truth)
    correction = correction_of(
        {"organ": truth & (np.arange(8) >= 3)[:, None, None]}, truth * 100.0, (10, 1.5, 1.5)
    )
    do(correction, "inside", "organ", (2, 24, 26))
    assert dice(correction.masks["organ"][2], truth[2]) > 0.9 and not correction.masks["organ"][:2].any()


def test_a_cavity_and_its_wall_trade_voxels_but_other_neighbours_do_not():
    cavity, outer = ball((60, 90), (30, 30), 12), ball((60, 90), (30, 30), 20)
    masks = {"cavity": cavity, "wall": outer & ~cavity, "other": ball((60, 90), (30, 60), 14) & ~outer}
    correction = correction_of(masks, values={"cavity": 1, "wall": 2, "other": 3})
    do(correction, "outside", "cavity", (30, 20))
    assert correction.masks["wall"][30, 20] and np.array_equal(
        correction.masks["wall"] | correction.masks["cavity"], outer
    )
    do(correction, "outside", "other", (30, 53))
    assert correction.masks.layers[0][30, 53] == 0


def test_strokes_grow_a_vessel_or_a_lesion_and_a_click_removes_one():
    random = np.random.default_rng(0)
    rows, columns = np.indices((80, 100))
    vessel, lesion = np.abs(rows - 20 - 6 * np.sin(columns / 12)) < 2, ball((80, 100), (60, 30), 6)
    false = ball((80, 100), (60, 70), 5)
    voxels = random.normal(100, 8, vessel.shape) - 60 * vessel + 60 * lesion
    correction = correction_of({"free": false}, voxels, shapeless=frozenset({"free"}))
    do(correction, "outside", "free", (60, 70))
    assert not correction.masks["free"].any()
    do(correction, "inside", "free", (61, 29))
    assert dice(correction.masks["free"], lesion) > 0.9
    do(correction, "inside", "free", *[(20 + 6 * np.sin(column / 12), column) for column in range(5, 100, 5)])
    assert dice(correction.masks["free"], lesion | vessel) > 0.85


def test_a_later_click_leaves_an_earlier_ones_voxel_as_it_was_decided():
    correction = correction_of({"organ": ball((60, 70), (30, 30), 14)})
    do(correction, "outside", "organ", (33, 46))
    do(correction, "inside", "organ", (30, 49))
    assert correction.masks["organ"][30, 49] and not correction.masks["organ"][33, 46]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.sampled_from([(9, 14), (1, 12), (5, 9, 11), (1, 9, 11)]), st.booleans(), st.integers(0, 10**6))
def test_any_edits_obey_the_user_and_are_undone_redone_and_restored_exactly(shape, is_shared, seed):
    random = np.random.default_rng(seed)
    first = ndimage.gaussian_filter(random.normal(size=shape), 1.5) > random.choice([-9, 0, 0, 9])
    masks = {"a": first, "b": np.roll(first, 3, -1) & ~(first & is_shared)}
    spacing, values = (random.choice([1, 6]), 1, 1)[-len(shape) :], {"a": 1, "b": 7} if is_shared else {}
    correction = correction_of(masks, random.normal(size=shape), spacing, values, shapeless=frozenset("b"))

    def state():
        return [layer.tolist() for layer in correction.masks.layers]

    states, changes = [state()], []
    for tool in random.choice(["inside", "outside", "drag", "brush", "erase"], 5):
        name, points = random.choice(["a", "b"]), random.integers(0, shape, (2, len(shape)))
        changes.append(
            do(correction, tool, name, *points[: 2 if tool == "drag" else random.integers(1, 3)], radius=1.5)
        )
        assert tool == "drag" or correction.masks[name][tuple(points[0])] == (tool in ("inside", "brush"))
        assert correction.growth(name) == correction.masks[name].sum() - masks[name].sum()
        states.append(state())
    correction.restore()
    assert state() == states[0]
    for earlier in states[::-1]:
        correction.undo()
        assert state() == earlier
    for change, later in zip(changes, states[1:], strict=True):
        correction.repeat(change)
        assert state() == later


@pytest.mark.parametrize("kind", ["network", "volume"])
def test_a_pin_gives_the_models_outline_and_keeps_what_was_painted(kind):
    model = medmrf.load_model(MODELS / f"{kind}-format-1.medmrf")
    image = (medmrf.heart_phantom(9) if model.ndim == 3 else medmrf.chest_phantom(9, 64)).image
    costs = model.look(image)
    outline, name = costs.outline(), model.structures[0]
    masks = MaskLayers.of_masks(outline.masks, outline.label_values)
    correction = Correction(image, masks, arrays_of(outline), look=lambda is_needed: costs)
    corner = (0,) * image.ndim
    do(correction, "brush", name, corner)
    index = int(outline.landmarks[name][:, -1].argmin())
    pin = outline.landmarks[name][index] - np.eye(image.ndim)[-1] * 3
    do(correction, "pin", name, pin, index=index)
    expected = costs.outline({(name, index): pin})
    assert np.argwhere(masks[name] != expected.masks[name]).tolist() == [list(corner)]
    assert (expected.masks[name] != outline.masks[name]).sum() > 5
    assert correction.arrays["landmarks", name] == pytest.approx(expected.landmarks[name], abs=0.1)
    do(correction, "unpin", name, index=index)
    assert (masks[name] != outline.masks[name]).sum() == 1 and not correction.pins


def test_a_mesh_follows_its_mask_or_is_replaced_and_named():
    model = medmrf.load_model(MODELS / "volume-format-1.medmrf")
    image, name = medmrf.heart_phantom(9).image, "left_ventricle"
    outline = model.segment(image)
    masks = MaskLayers.of_masks(outline.masks, outline.label_values)
    correction = Correction(image, masks, arrays_of(outline))
    voxels = np.argwhere(masks[name][5])
    start = np.array([5, *voxels[voxels[:, 1].argmax()]]) + np.array([0, 0, 0.5])
    do(correction, "drag", name, start, start + np.array([0, 0, 3]))
    gained = masks[name] & ~outline.masks[name]
    meshes, replaced = fitting_meshes(correction.meshes, masks, correction.reshaped, image.grid)
    enclosed = [fill(own[name], image.grid.shape)[gained].mean() for own in (outline.meshes, meshes)]
    assert enclosed[0] < 0.2 < 0.6 < enclosed[1] and not replaced
    do(correction, "brush", name, (5, 3, 3), radius=45.0)
    do(correction, "erase", "right_ventricle", (5, 3, 3), radius=999.0)
    meshes, replaced = fitting_meshes(correction.meshes, masks, correction.reshaped, image.grid)
    assert name in replaced and dice(fill(meshes[name], image.grid.shape), masks[name]) > 0.99
    assert "right_ventricle" not in meshes


def test_doubt_lies_among_unsure_landmarks_or_in_the_least_sure_structure():
    points = np.column_stack([np.arange(30.0), np.full(30, 5), np.full(30, 5)])
    sureness = np.where(np.abs(np.arange(30) - 20) <= 3, 0.4, 0.9)
    sureness[2] = 0.05
    masks = {"organ": np.ones((30, 9, 9), bool), "lesion": ball((30, 9, 9), (8, 4, 4), 2)}
    correction = correction_of(
        masks, arrays={("landmarks", "organ"): points, ("confidence", "organ"): sureness}
    )
    assert most_doubtful(correction, {})[0] in (19, 20, 21)
    assert most_doubtful(correction, {"organ": 0.9, "lesion": 0.5}).tolist() == [8, 4, 4]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (Edit("inside", "liver", np.ones((1, 2))), "liver has no mask"),
        (Edit("inside", "organ", np.array([[1, 99.0]])), "outside the image"),
        (Edit("inside", "organ", np.array([[1, np.nan]])), "outside the image"),
        (Edit("drag", "organ", np.ones((1, 2))), "do not suit drag"),
        (Edit("pin", "organ", np.ones((1, 2)), 4), "no landmark 4"),
        (Edit("brush", "organ", np.ones((1, 2)), radius=-1), "radius"),
        (Edit("lasso", "organ", np.ones((1, 2))), "no tool"),
    ],
)
def test_a_bad_edit_is_refused_and_leaves_no_step(edit, message):
    correction = correction_of({"organ": ball((9, 9), (4, 4), 2)})
    with pytest.raises(InputError, match=message):
        correction.apply(edit)
    assert correction.done == []


@pytest.mark.parametrize(("clicked", "left"), [(0, set()), (6, {2})])
def test_a_cavity_ends_with_its_wall_at_an_open_end_and_inside_it_at_a_closed_one(clicked, left):
    cavity, outer = (
        np.broadcast_to(ball((40, 40), (20, 20), radius), (8, 40, 40)).copy() for radius in (9, 13)
    )
    cavity[7] = False
    correction = correction_of(
        {"cavity": cavity, "wall": outer & ~cavity}, None, (10, 1.5, 1.5), {"cavity": 1, "wall": 2}
    )
    before = correction.masks.layers[0].copy()
    do(correction, "outside", "cavity", (clicked, 20, 20))
    after = correction.masks.layers[0]
    assert set(np.unique(after[clicked])) - {0} == left
    assert np.array_equal(np.delete(after, clicked, 0), np.delete(before, clicked, 0))


def test_a_click_on_what_hardly_stands_out_does_not_flood_its_surroundings():
    head = ball((200, 200), (100, 100), 70)
    voxels = head * np.random.default_rng(0).normal(100, 8, head.shape)
    correction = correction_of({"lesion": head & False}, voxels, shapeless=frozenset({"lesion"}))
    for row in range(60, 150, 20):
        do(correction, "inside", "lesion", (row, 100))
    assert 5 <= correction.masks["lesion"].sum() < 400
