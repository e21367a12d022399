"""Energies whose nodes are the pixels or voxels of an array, in any number of dimensions."""

import itertools
import math

import numpy as np
from numpy.typing import ArrayLike

from medmrf.mrf.checks import as_finite, as_numbers
from medmrf.mrf.energy import Energy
from medmrf.mrf.pairwise import Potts, Table
from medmrf.runtime.arrays import Array, Floats, Ints
from medmrf.runtime.errors import InputError


class Lattice:
    """The cells of an array of any dimension as nodes, numbered in C order, with edges between neighbours.

    Parameters
    ----------
    shape : tuple of int
        The array's shape.
    mask : array_like, optional
        Only its non-zero cells are nodes.
    connectivity : int
        The most axes along which neighbours may differ: 1 gives 4 neighbours in 2D and 6 in 3D, and the
        number of axes gives 8 and 26.
    spacing : float or array_like
        A cell's size along each axis. It weakens the edges that are longer than the shortest.

    Attributes
    ----------
    edges : ndarray, (edges, 2)
        The pairs of neighbours, in sorted order.

    Examples
    --------
    >>> lattice = medmrf.Lattice((1, 5))
    >>> costs = abs(np.array([[0, 0.7, 0, 1, 1]])[..., None] - [0, 1])
    >>> lattice.to_array(medmrf.solve(lattice.energy(costs, smoothness=0.5)).labels).tolist()
    [[0, 0, 0, 1, 1]]
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        mask: ArrayLike | None = None,
        *,
        connectivity: int = 1,
        spacing: ArrayLike = 1.0,
    ) -> None:
        sizes = np.atleast_1d(shape)
        if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or (sizes < 1).any():
            raise InputError(f"shape must be positive whole numbers, not {shape!r}")
        self.shape: tuple[int, ...] = tuple(sizes.tolist())
        if math.prod(self.shape) >= 2**31:
            raise InputError(f"a lattice holds fewer than 2**31 cells, and the shape {self.shape} has more")
        self.mask = np.ones(self.shape, bool) if mask is None else as_numbers(mask, "mask") != 0
        if self.mask.shape != self.shape:
            raise InputError(f"mask has shape {self.mask.shape}, but the lattice has {self.shape}")
        self.node_count = int(self.mask.sum())
        if self.node_count == 0:
            raise InputError("mask is empty, and an energy needs at least one node")
        if connectivity not in range(1, len(self.shape) + 1):
            raise InputError(f"connectivity must be from 1 to {len(self.shape)}, not {connectivity!r}")
        spacing = as_finite(spacing, (len(self.shape),), "spacing")
        if (spacing <= 0).any():
            raise InputError(f"spacing must be positive, not {spacing.tolist()}")
        steps = _forward_steps(len(self.shape), connectivity)
        self.edges, directions = self._neighbours(steps)
        # As multiples of the shortest edge that a cell can have.
        self.lengths: Floats = np.linalg.norm(steps * spacing / spacing.min(), axis=1)[directions]

    def to_nodes(self, array: ArrayLike, name: str = "array") -> Array:
        """Return an array's values at the nodes.

        Parameters
        ----------
        array : array_like
            It begins with the lattice's axes. Any later ones are kept.
        name : str
            What an error calls it.
        """
        values = np.asarray(array)
        if values.shape[: len(self.shape)] != self.shape:
            raise InputError(f"{name} has shape {values.shape}, which does not begin with {self.shape}")
        if self.node_count == self.mask.size:
            return values.reshape(self.node_count, *values.shape[len(self.shape) :])
        return values[self.mask]

    def to_array(self, values: ArrayLike, outside: float = -1) -> Array:
        """Return the nodes' values laid out in the lattice's shape.

        Parameters
        ----------
        values : array_like, (nodes, ...)
            Such as a solution's labels.
        outside : float
            The value where the mask is zero.
        """
        values = np.asarray(values)
        if values.shape[:1] != (self.node_count,):
            raise InputError(f"values have shape {values.shape}, but there are {self.node_count} nodes")
        dtype = np.result_type(values, np.min_scalar_type(outside))
        array = np.full(self.shape + values.shape[1:], outside, dtype)
        array[self.mask] = values
        return array

    def contrast_weights(self, image: ArrayLike, sigma: float | None = None) -> Floats:
        """Return exp(−d² / 2σ²) / length for each edge, where d is the step in an image across it.

        Parameters
        ----------
        image : array_like
            Axes after the lattice's own are channels.
        sigma : float, optional
            The step in the image that counts as contrast. By default, the root mean square of the steps.
        """
        values = self.to_nodes(image, "image").reshape(self.node_count, -1)
        values = as_finite(values, values.shape, "image")
        squares = np.square(values[self.edges[:, 0]] - values[self.edges[:, 1]]).sum(axis=1)
        if sigma is not None and not sigma > 0:
            raise InputError(f"sigma must be positive, not {sigma}")
        variance = sigma**2 if sigma else squares.sum() / max(len(squares), 1)
        return np.exp(-squares / (2 * variance or 1)) / self.lengths

    def energy(
        self,
        unary: ArrayLike,
        smoothness: float = 1.0,
        *,
        table: ArrayLike | None = None,
        image: ArrayLike | None = None,
        sigma: float | None = None,
    ) -> Energy:
        """Return the energy Σᵢ unary[i, xᵢ] + smoothness · Σᵢⱼ wᵢⱼ · table[xᵢ, xⱼ].

        Parameters
        ----------
        unary : array_like
            It has the lattice's shape, and then one axis of labels.
        smoothness : float
            The weight of the edges against the nodes.
        table : array_like, (labels, labels), optional
            By default 1 where the labels differ, and else 0.
        image : array_like, optional
            Makes w its `contrast_weights`. Otherwise w is one over the edge's length.
        sigma : float, optional
            The step in the image that counts as contrast. By default, the root mean square of the steps.
        """
        costs = self.to_nodes(unary, "unary")
        if costs.ndim != 2:
            raise InputError(f"unary has shape {np.shape(unary)}, but needs {self.shape} and then the labels")
        if image is None and sigma is not None:
            raise InputError("sigma scales the contrast of an image, but no image is given")
        weights = 1 / self.lengths if image is None else self.contrast_weights(image, sigma)
        strength = as_finite(smoothness, (), "smoothness")
        if strength < 0:
            raise InputError(f"smoothness must not be negative, but is {smoothness}")
        if table is None:
            return Energy(costs, Potts(self.edges, strength * weights))
        # A weight that underflows to zero could not forbid anything.
        weights = np.maximum(weights, np.finfo(np.float32).tiny)
        return Energy(costs, Table(self.edges, table, strength * weights))

    def _neighbours(self, steps: Ints) -> tuple[Ints, Ints]:
        """Return the edges in sorted order, and which of the steps each one takes."""
        nodes = np.full(self.shape, -1, np.int32)
        nodes[self.mask] = np.arange(self.node_count)
        framed = np.pad(nodes, 1, constant_values=-1)
        others = np.empty((self.node_count, len(steps)), np.int32)
        for direction, step in enumerate(steps):
            window = tuple(slice(1 + by, 1 + by + size) for by, size in zip(step, self.shape, strict=True))
            others[:, direction] = framed[window][self.mask]
        firsts, directions = np.nonzero(others >= 0)
        return np.stack([firsts, others[firsts, directions]], axis=1, dtype=np.int32), directions


def _forward_steps(ndim: int, connectivity: int) -> Ints:
    """Return the steps to the neighbours that come later in C order, nearest in that order first."""
    steps = itertools.product((-1, 0, 1), repeat=ndim)
    return np.array([s for s in steps if s > (0,) * ndim and np.count_nonzero(s) <= connectivity])
