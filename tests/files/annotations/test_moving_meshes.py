import base64
import zlib
from xml.etree import ElementTree

import numpy as np
import pytest

from medmrf.files.annotations.moving_meshes import move_mesh

POINTS = np.arange(15, dtype="<f4").reshape(5, 3)


def shift(points):
    return points + np.array([1, 2, 3])


@pytest.mark.parametrize("place", ["binary", "base64", "raw"])
@pytest.mark.parametrize("is_compressed", [False, True])
def test_each_encoding_of_xml_polydata(tmp_path, place, is_compressed):
    encode, raw = (bytes if place == "raw" else base64.b64encode), POINTS.tobytes()
    blocks = [zlib.compress(raw[:32]), zlib.compress(raw[32:])]
    data = encode(np.array([60], "<u4").tobytes() + raw)
    if is_compressed:
        data = encode(np.array([2, 32, 28, *map(len, blocks)], "<u4").tobytes()) + encode(b"".join(blocks))
    array = (
        b'format="binary">\n%b\n</DataArray>' % data
        if place == "binary"
        else b'format="appended" offset="4"/>'
    )
    tail = b'<AppendedData encoding="%b">\n_AAAA%bAAAA</AppendedData></VTKFile>' % (place.encode(), data)
    (tmp_path / "a.vtp").write_bytes(
        b'<VTKFile byte_order="LittleEndian"%b><PolyData><Piece>'
        b'<Points>\n<DataArray type="Float32" %b</Points>'
        b'<Polys><DataArray Name="mine"></DataArray></Polys></Piece></PolyData>%b'
        % (b' compressor="vtkZLibDataCompressor"' * is_compressed, array, tail)
    )
    move_mesh(tmp_path / "a.vtp", tmp_path / "b.vtp", shift)
    moved = (tmp_path / "b.vtp").read_bytes()
    piece = ElementTree.fromstring(moved[moved.index(b"<Piece>") : moved.index(b"</PolyData>")])
    np.testing.assert_array_equal(np.array(piece[0][0].text.split(), float), shift(POINTS).ravel())
    assert piece[1][0].get("Name") == "mine" and moved.endswith(tail)


@pytest.mark.parametrize("is_binary", [False, True])
def test_legacy_polydata_stays_in_slicers_ras(tmp_path, is_binary):
    def written(points):
        text = "\n".join(" ".join(f"{value:g}" for value in point) for point in points).encode()
        return (
            b"# vtk DataFile Version 4.2\n3D Slicer output. SPACE=RAS\n%b\n"
            b"DATASET POLYDATA\nPOINTS 5 float\n%b\nPOLYGONS"
            % ((b"BINARY", points.astype(">f4").tobytes()) if is_binary else (b"ASCII", text))
        )

    (tmp_path / "a.vtk").write_bytes(written(POINTS + 5))
    move_mesh(tmp_path / "a.vtk", tmp_path / "b.vtk", shift)
    assert (tmp_path / "b.vtk").read_bytes() == written(POINTS + np.array([4, 3, 8]))
