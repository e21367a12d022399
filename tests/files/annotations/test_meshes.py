from xml.etree import ElementTree

import meshio
import numpy as np
import pytest

from medmrf.files.annotations.meshes import write_mesh
from medmrf.imaging.image import Grid
from medmrf.runtime.errors import InputError
from medmrf.shapes.geometry import signed_volume
from medmrf.shapes.mesh import Mesh

TETRAHEDRON = Mesh(np.eye(4, 3, -1), np.array([(0, 2, 1), (0, 1, 3), (0, 3, 2), (1, 2, 3)]))
# Array order is the reverse of the world's, so this grid turns a mesh inside out.
GRID = Grid.upright((4, 5, 6), (3, 2, 1), (10, 20, 30))


def read_vtp(path, kind):
    piece = ElementTree.parse(path).find("PolyData/Piece")
    points = np.array(piece.find("Points/DataArray").text.split(), float)
    cells, offsets = (np.array(array.text.split(), int) for array in piece.find(kind))
    assert offsets[-1] == len(cells) and len(offsets) == int(piece.get(f"NumberOf{kind}"))
    return Mesh(points.reshape(int(piece.get("NumberOfPoints")), 3), cells.reshape(len(offsets), -1))


def test_vtp_keeps_the_vertex_order_in_millimetres_and_faces_out(tmp_path):
    write_mesh(tmp_path / "a.vtp", TETRAHEDRON, GRID)
    mesh = read_vtp(tmp_path / "a.vtp", "Polys")
    assert np.allclose(mesh.vertices, GRID.to_world(TETRAHEDRON.vertices))
    assert signed_volume(mesh) == pytest.approx(1)


def test_stl_encloses_the_same_volume(tmp_path):
    write_mesh(tmp_path / "a.STL", TETRAHEDRON, GRID)
    read = meshio.read(tmp_path / "a.STL", "stl")
    assert signed_volume(Mesh(read.points.astype(float), read.cells[0].data)) == pytest.approx(1)


def test_a_contour_becomes_lines(tmp_path):
    write_mesh(tmp_path / "a.vtp", Mesh.polygon(np.eye(3, 2)), Grid.upright((4, 4), (2, 3)))
    assert read_vtp(tmp_path / "a.vtp", "Lines").vertices.tolist() == [[0, 2, 0], [3, 0, 0], [0, 0, 0]]


def test_what_a_format_cannot_hold_is_refused(tmp_path):
    with pytest.raises(InputError, match="only surfaces"):
        write_mesh(tmp_path / "a.stl", Mesh.polygon(np.eye(3, 2)), Grid.upright((4, 4)))
    with pytest.raises(InputError, match=r"\.vtp or \.stl"):
        write_mesh(tmp_path / "a.obj", TETRAHEDRON, GRID)
    assert not list(tmp_path.iterdir())
