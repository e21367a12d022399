"""Masks that can be edited in place. Those that cannot overlap share one label map."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np

from medmrf.runtime.arrays import Array, Bools, bounding_box

Box = tuple[slice, ...]


class Patch(NamedTuple):
    """The voxels of one layer within a box, before and after an edit."""

    layer: int
    box: Box
    before: Array
    after: Array

    @classmethod
    def between(cls, layer: int, box: Box, before: Array, after: Array) -> list[Self]:
        """Return the smallest patch that makes the change, or none if nothing changes."""
        differs = before != after
        if not differs.any():
            return []
        part = bounding_box(differs)
        within = tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(box, part, strict=True))
        return [cls(layer, within, before[part].copy(), after[part].copy())]


class MaskLayers(Mapping[str, Bools]):
    """`places` gives each structure's layer and its value there. What one gains, its layer's others lose."""

    def __init__(self, layers: list[Array], places: Mapping[str, tuple[int, int]]) -> None:
        self.layers, self.places = layers, places

    @classmethod
    def of_labels(cls, labels: Array, values: Mapping[str, int]) -> Self:
        layer = np.require(labels, np.min_scalar_type(max(values.values())), "W")
        return cls([layer], {name: (0, value) for name, value in values.items()})

    @classmethod
    def of_masks(cls, masks: Mapping[str, Bools], values: Mapping[str, int]) -> Self:
        """Copy masks. Those that have `values` in a label map share the first layer."""
        layers: list[Array] = []
        places = {}
        shared = {name: value for name, value in values.items() if name in masks}
        for name, value in shared.items():
            mask = masks[name]
            layers = layers or [np.zeros(mask.shape, np.min_scalar_type(max(shared.values())))]
            layers[0][mask] = value
        for name in masks:
            places[name] = (0, shared[name]) if name in shared else (len(layers), 1)
            if name not in shared:
                layers.append(masks[name].astype(np.uint8))
        return cls(layers, places)

    def copy(self) -> "MaskLayers":
        return MaskLayers([layer.copy() for layer in self.layers], self.places)

    def holding(self, masks: Mapping[str, Bools]) -> "MaskLayers":
        """Return layers that are laid out as these are, with other masks."""
        layers = [np.zeros_like(layer) for layer in self.layers]
        for name, (layer, value) in self.places.items():
            layers[layer][masks[name]] = value
        return MaskLayers(layers, self.places)

    def __getitem__(self, name: str) -> Bools:
        return self.within(name, ())

    def __contains__(self, name: object) -> bool:
        return name in self.places

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)

    def within(self, name: str, box: Box) -> Bools:
        layer, value = self.places[name]
        return self.layers[layer][box] == value

    def changed_by(self, patch: Patch) -> list[str]:
        return [
            name
            for name, (layer, value) in self.places.items()
            if layer == patch.layer and ((patch.before == value) != (patch.after == value)).any()
        ]

    def write(self, patch: Patch, *, backwards: bool = False) -> None:
        values = patch.before if backwards else patch.after
        np.copyto(self.layers[patch.layer][patch.box], values, where=patch.before != patch.after)
