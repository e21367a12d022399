"""Boundaries as mesh files, in LPS millimetres."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from medmrf.files.atomic import replacing_file
from medmrf.imaging.image import Grid, apply_affine
from medmrf.runtime.arrays import Array
from medmrf.runtime.errors import InputError
from medmrf.shapes.geometry import wound_outwards
from medmrf.shapes.mesh import Mesh


def write_mesh(path: str | Path, mesh: Mesh, grid: Grid) -> None:
    """Write a mesh whose vertices are array indices of `grid`, with its normals pointing out.

    A `.vtp` file keeps the vertices' order, and takes 2D contours too. An `.stl` file holds only triangles.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in (".vtp", ".stl"):
        raise InputError(f"{path}: a mesh is written as .vtp or .stl")
    if mesh.vertices.shape[1] != grid.ndim:
        raise InputError(f"{path}: the mesh is {mesh.vertices.shape[1]}D, but its grid is {grid.ndim}D")
    if suffix == ".stl" and grid.ndim == 2:
        raise InputError(f"{path}: STL holds only surfaces; write a 2D contour as .vtp")
    mesh = wound_outwards(mesh.moved_to(grid.to_world(mesh.vertices)))
    if grid.ndim == 2:
        mesh = mesh.moved_to(
            apply_affine(np.eye(4)[:, [0, 1, 3]] if grid.plane is None else grid.plane, mesh.vertices)
        )
    with replacing_file(path) as temporary:
        (_write_vtp if suffix == ".vtp" else _write_stl)(temporary, mesh)


def _write_stl(path: Path, mesh: Mesh) -> None:
    import meshio

    meshio.write_points_cells(path, mesh.vertices, [("triangle", mesh.cells)], file_format="stl", binary=True)


def _write_vtp(path: Path, mesh: Mesh) -> None:
    """Write VTK's XML PolyData, which meshio lacks."""
    corners = mesh.cells.shape[1]
    kind = "Polys" if corners == 3 else "Lines"
    root = ElementTree.Element("VTKFile", type="PolyData", version="0.1", byte_order="LittleEndian")
    counts = {"NumberOfPoints": str(len(mesh.vertices)), f"NumberOf{kind}": str(len(mesh.cells))}
    piece = ElementTree.SubElement(ElementTree.SubElement(root, "PolyData"), "Piece", counts)
    _add_array(
        ElementTree.SubElement(piece, "Points"),
        mesh.vertices.round(4),
        type="Float32",
        NumberOfComponents="3",
    )
    cells = ElementTree.SubElement(piece, kind)
    _add_array(cells, mesh.cells, type="Int32", Name="connectivity")
    _add_array(cells, corners * np.arange(1, len(mesh.cells) + 1), type="Int32", Name="offsets")
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _add_array(parent: ElementTree.Element, values: Array, **attributes: str) -> None:
    array = ElementTree.SubElement(parent, "DataArray", attributes, format="ascii")
    array.text = " ".join(map(str, values.ravel().tolist()))
