"""Turn the public SCR and JSRT downloads into case tables of 256 × 256 radiographs and their masks.

python -m benchmarks.scr_download JSRT_FOLDER POINTS_FOLDER OUT
"""

import argparse
import re
from pathlib import Path

import numpy as np

import medmrf
from medmrf.files.spreadsheets import write_table
from medmrf.shapes.raster import fill

SCAN_SIDE, OUTLINE_SIDE, SIDE = 2048, 1024, 256
BRIGHTEST = 4095


def read_scan(path):
    """JSRT stores bare big-endian 12-bit values, high where the film is dark."""
    block = SCAN_SIDE // SIDE
    values = np.fromfile(path, ">u2").reshape(SIDE, block, SIDE, block).mean(axis=(1, 3))
    return np.rint(255 * (1 - values / BRIGHTEST).clip(0)).astype(np.uint8)


def read_masks(path):
    """Fill each labelled outline of a .pfs file. The sets called "fixed" are single landmarks."""
    _, *pieces = re.split(r"\[Label=([^\]]+)\]", path.read_text("latin-1"))
    masks = {}
    for label, text in zip(pieces[::2], pieces[1::2], strict=True):
        if not label.strip().endswith("fixed"):
            points = np.array(re.findall(r"\{([^{},]+),([^{},]+)\}", text), float)[:, ::-1]
            outline = medmrf.Mesh.polygon((points + 0.5) * SIDE / OUTLINE_SIDE - 0.5)
            masks["_".join(label.split())] = fill(outline, (SIDE, SIDE))
    return masks


def convert(scans, outlines, out):
    tables = {"train.csv": [], "test.csv": []}
    for path in sorted(outlines.rglob("*.pfs")):
        row = {"id": path.stem, "image": f"images/{path.stem}.png"}
        medmrf.write_image(out / row["image"], medmrf.Image.from_array(read_scan(scans / f"{path.stem}.IMG")))
        for name, mask in read_masks(path).items():
            row[f"mask:{name}"] = f"masks/{name}/{path.stem}.png"
            medmrf.write_image(out / row[f"mask:{name}"], medmrf.Image.from_array(mask))
        tables["test.csv" if int(path.stem[-3:]) % 2 else "train.csv"].append(row)
    for name, rows in tables.items():
        write_table(out / name, rows)


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    for name in ("scans", "outlines", "out"):
        arguments.add_argument(name, type=Path)
    convert(**vars(arguments.parse_args()))
