"""One outline while a user mends it, with undo and redo."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from medmrf.imaging.image import Image
from medmrf.review.corrections import tools
from medmrf.review.corrections.cuts import CutSettings, Scene
from medmrf.review.corrections.edits import Arrays, Change, Edit, arrays_of, check
from medmrf.review.corrections.following import BoundaryMove
from medmrf.review.corrections.layers import Box, MaskLayers, Patch
from medmrf.review.corrections.pieces import ball_size
from medmrf.review.corrections.windows import Window, voxels_along
from medmrf.runtime.arrays import Array, Floats, Ints
from medmrf.shapes.mesh import Mesh

if TYPE_CHECKING:
    from medmrf.segmentation.model import CachedCosts


class Correction:
    """`shapeless` names the structures with no stable shape.

    `look` gives the model's costs, if there is a model. Pins need them, and other tools use them if they
    are ready.
    """

    def __init__(
        self,
        image: Image,
        masks: MaskLayers,
        arrays: Arrays,
        shapeless: frozenset[str] = frozenset(),
        look: Callable[[bool], "CachedCosts | None"] = lambda is_needed: None,
        settings: CutSettings | None = None,
    ) -> None:
        self.image, self.masks, self.shapeless, self.look = image, masks, shapeless, look
        self.settings = settings or CutSettings()
        self.arrays, self._first_arrays = dict(arrays), arrays
        self.done: list[Change] = []
        self._solved: tuple[object, MaskLayers, Arrays] | None = None

    def of_kind(self, what: str) -> dict[str, Array]:
        return {name: array for (kind, name), array in self.arrays.items() if kind == what and len(array)}

    @property
    def pins(self) -> dict[tuple[str, int], Floats]:
        return {(name, int(row[0])): row[1:] for name, rows in self.of_kind("pins").items() for row in rows}

    @property
    def meshes(self) -> dict[str, Mesh]:
        return {
            name: Mesh(self.arrays["vertices", name], cells) for name, cells in self.of_kind("cells").items()
        }

    @property
    def reshaped(self) -> set[str]:
        return {
            name for change in self.done for patch in change.patches for name in self.masks.changed_by(patch)
        }

    def growth(self, name: str) -> int:
        """Return how many voxels a structure has gained."""
        layer, value = self.masks.places[name]
        own = [patch for change in self.done for patch in change.patches if patch.layer == layer]
        return sum(int((patch.after == value).sum() - (patch.before == value).sum()) for patch in own)

    def copy(self) -> "Correction":
        twin = copy(self)
        twin.masks, twin.done = self.masks.copy(), list(self.done)
        return twin

    def apply(self, edit: Edit) -> Change:
        check(edit, self.image.grid, self.masks, self.arrays)
        with self._changing() as change:
            if edit.tool in ("pin", "unpin"):
                self._pin(edit)
            else:
                self._relabel(edit)
        return change

    def become(self, masks: MaskLayers, arrays: Arrays) -> Change:
        """Take on other masks and landmarks, as one step."""
        with self._changing() as change:
            for number, layer in enumerate(masks.layers):
                self._write(number, tuple(slice(0, size) for size in layer.shape), layer)
            self._set(arrays)
        return change

    def restore(self) -> Change:
        """Go back to the first outline, as a step that can be undone."""
        first = self.masks.copy()
        for patch in [patch for change in self.done for patch in change.patches][::-1]:
            first.write(patch, backwards=True)
        return self.become(first, {key: array[:0] for key, array in self.arrays.items()} | self._first_arrays)

    def repeat(self, change: Change) -> None:
        for patch in change.patches:
            self.masks.write(patch)
        self.arrays = self.arrays | change.arrays
        self.done.append(change)

    def undo(self) -> Change:
        change = self.done.pop()
        for patch in change.patches[::-1]:
            self.masks.write(patch, backwards=True)
        self.arrays = self._first_arrays | {
            key: a for earlier in self.done for key, a in earlier.arrays.items()
        }
        return change

    @contextmanager
    def _changing(self) -> Iterator[Change]:
        self.done.append(Change())
        try:
            yield self.done[-1]
        except BaseException:
            self.undo()
            raise

    def _set(self, arrays: Arrays) -> None:
        changed = {
            key: new for key, new in arrays.items() if not np.array_equal(self.arrays.get(key, new[:0]), new)
        }
        self.arrays = self.arrays | changed
        self.done[-1].arrays |= changed

    def _write(self, layer: int, box: Box, labels: Array) -> list[Patch]:
        patches = Patch.between(layer, box, self.masks.layers[layer][box], labels)
        for patch in patches:
            self.masks.write(patch)
        self.done[-1].patches += patches
        return patches

    def _relabel(self, edit: Edit) -> None:
        grid, name = self.image.grid, edit.structure
        layer, value = self.masks.places[name]
        labels, voxels = self.masks.layers[layer], voxels_along(edit.points, grid.shape)
        held = self.arrays.get(("held", str(layer)), voxels[:0])
        result: tools.Relabelled | None
        if edit.tool in ("brush", "erase"):
            result = tools.paint(labels, grid, value, voxels, edit.radius, edit.axis, edit.tool == "brush")
        elif edit.tool == "drag":
            result = tools.drag(self._scene(name, held[:0]), value, *edit.points)
        else:
            is_inside = edit.tool == "inside"
            seeds = voxels[(labels[tuple(voxels.T)] == value) != is_inside]
            move = tools.take_in if is_inside else tools.leave_out
            result = (
                move(self._scene(name, held), value, seeds, name not in self.shapeless)
                if len(seeds)
                else None
            )
            self._set({("held", str(layer)): np.vstack([held, voxels])})
        for patch in self._write(layer, *result) if result else ():
            self._follow(patch)

    def _scene(self, name: str, held: Ints) -> Scene:
        grid, (layer, value) = self.image.grid, self.masks.places[name]
        labels = self.masks.layers[layer]
        # A sample tells the size well enough, and a CT has too many voxels to count at each click.
        sample = Window.whole(grid, 2**20)
        size = max(int((sample.cut(labels) == value).sum()), 1) * sample.grid.voxel_size
        radius = (size / ball_size(1, grid.ndim)) ** (1 / grid.ndim)
        known = costs.prediction.log_odds if (costs := self.look(False)) else {}
        places = self.masks.places.items()
        log_odds = {label: known[own] for own, (number, label) in places if number == layer and own in known}
        return Scene(self.image, labels, log_odds, held, radius, self.settings)

    def _follow(self, patch: Patch) -> None:
        """Carry landmarks and meshes to the boundary as a patch has left it. Pins stay."""
        grid = self.image.grid
        corners = np.array([(side.start, side.stop - 1) for side in patch.box]).T
        around = Window.around(corners, 2 * grid.spacing.max(), grid)
        within = tuple(map(slice, corners[0] - around.first, corners[1] + 1 - around.first))
        for name in self.masks.changed_by(patch):
            after = self.masks.within(name, around.box)
            before = after.copy()
            before[within] = patch.before == self.masks.places[name][1]
            move = BoundaryMove(before, after, around.first, grid.spacing)
            if name in self.meshes:
                self._set({("vertices", name): move.carried_mesh(self.meshes[name])})
            if ("landmarks", name) in self.arrays:
                self._set(
                    {("landmarks", name): self._with_pins(name, move.carried(self.arrays["landmarks", name]))}
                )

    def _with_pins(self, name: str, landmarks: Floats) -> Floats:
        landmarks = landmarks.copy()
        for row in self.arrays.get(("pins", name), ()):
            landmarks[int(row[0])] = row[1:]
        return landmarks

    def _pin(self, edit: Edit) -> None:
        """Make the change that the model makes for a pin, and keep all else that the user has done."""
        name, costs = edit.structure, self.look(True)
        earlier = self.solve(costs) if costs else None
        others = [row for row in self.arrays.get(("pins", name), ()) if row[0] != edit.index]
        rows = [*others, [edit.index, *edit.points[0]]] if edit.tool == "pin" else others
        self._set({("pins", name): np.reshape(rows, (-1, 1 + self.image.ndim))})
        if costs and earlier:
            self._take_difference(*earlier, *self.solve(costs))
        start = self.arrays["landmarks", name][edit.index]
        self._set({("landmarks", name): self._with_pins(name, self.arrays["landmarks", name])})
        # Without a model, or where clicks have moved the boundary, it has not yet reached the pin.
        if edit.tool == "pin" and name in self.masks and np.abs(start - edit.points[0]).max() > 1:
            self._relabel(replace(edit, tool="drag", points=np.array([start, edit.points[0]])))

    def solve(self, costs: "CachedCosts") -> tuple[MaskLayers, Arrays]:
        """Return the model's outline for the pins as they are. The last one is remembered."""
        pins = self.pins
        key = {landmark: position.tolist() for landmark, position in pins.items()}
        if self._solved is None or self._solved[0] != key:
            outline = costs.outline(pins)
            self._solved = key, self.masks.holding(outline.masks), arrays_of(outline)
        return self._solved[1:]

    def _take_difference(
        self, old: MaskLayers, old_arrays: Arrays, new: MaskLayers, new_arrays: Arrays
    ) -> None:
        for number, (before, after) in enumerate(zip(old.layers, new.layers, strict=True)):
            for patch in Patch.between(number, tuple(slice(0, size) for size in before.shape), before, after):
                self._write(
                    number,
                    patch.box,
                    np.where(patch.before != patch.after, patch.after, self.masks.layers[number][patch.box]),
                )
        for key, array in new_arrays.items():
            own, former = self.arrays.get(key, array[:0]), old_arrays.get(key, array[:0])
            is_position = key[0] in ("landmarks", "vertices") and own.shape == former.shape == array.shape
            self._set({key: own + (array - former) if is_position else array})


@cache
def load_kernels() -> None:
    """Make one small cut, so that a user's first waits for no code to load."""
    mask = np.tri(8, dtype=bool)
    correction = Correction(Image.from_array(mask), MaskLayers.of_masks({"": mask}, {}), {})
    correction.apply(Edit("inside", "", np.array([[2.0, 4.0]])))
