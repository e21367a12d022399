"""Record the kernels that each task calls on phantoms.

`uv run python -m tests.runtime.usual_kernels` writes them to `usual_kernels.json`.
"""

import json
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numba
from numba import types

import medmrf
from medmrf.runtime import kernels
from medmrf.runtime.compiling_ahead import USUAL_KERNELS

# The arguments of training's kernels whose type depends on the processor, and the name of that type.
OPERANDS = {"write_operands": (1, 2), "convolve": (0, 2)} | dict.fromkeys(
    ["_run_forwards", "_run_backwards", "update_variables"], (0,)
)
WORD = "medmrf.segmentation.appearance.network.layers.matrix_multiplication:TRAINING_WORD"


def described(kind):
    if isinstance(kind, types.Array):
        return f"{described(kind.dtype)} {kind.ndim} {kind.layout}" + " readonly" * (not kind.mutable)
    if isinstance(kind, types.BaseNamedTuple):
        return {
            f"{kind.instance_class.__module__}:{kind.instance_class.__name__}": list(map(described, kind))
        }
    if isinstance(kind, types.BaseTuple):
        return list(map(described, kind))
    return {types.boolean: "boolean", types.npy_rng: "npy_rng"}.get(kind, str(kind))


def calls_of(task):
    """Return each kernel and signature that a task uses, by first use, whatever is loaded already."""
    found, call = {}, kernels._Kernel.__call__

    def recording(kernel, *arguments, **named):
        if not named and len(arguments) == kernel._arity and "<" not in kernel.__qualname__:
            key = kernel, kernels._layout(arguments)
            found[key] = found.get(key) or tuple(map(numba.typeof, arguments))
        return call(kernel, *arguments, **named)

    with patch.object(kernels._Kernel, "__call__", recording), medmrf.limit_threads(1):
        task()
    return list(dict.fromkeys((kernel, signature) for (kernel, _), signature in found.items()))


def tasks(folder):
    """Yield each task's name, and an example of it that needs those before."""
    phantoms = {2: lambda seed: medmrf.chest_phantom(seed, size=96), 3: medmrf.heart_phantom}
    for ndim, phantom in phantoms.items():
        table, model = folder / f"{ndim}.csv", folder / f"{ndim}.medmrf"
        rows = [(folder / f"{ndim}_{n}.nii.gz", folder / f"{ndim}_{n}_labels.nii.gz") for n in range(4)]
        for seed, (image, labels) in enumerate(rows):
            case = phantom(seed)
            values = sum(
                value * mask.astype("u1") for value, mask in enumerate(list(case.masks.values())[:2], 1)
            )
            medmrf.write_image(image, case.image)
            medmrf.write_image(labels, medmrf.LabelMap(values, case.image.grid))
        table.write_text("image,labels\n" + "".join(f"{image},{labels}\n" for image, labels in rows))
        options = medmrf.TrainingOptions(steps=60, kinds={"label_1": "shape", "label_2": "shape"})
        yield f"train {ndim}D", partial(medmrf.train_files, table, model, options)
        yield f"segment {ndim}D", partial(medmrf.segment_files, rows[0][:1], model, folder / f"out{ndim}")
    yield "register", partial(medmrf.register_files, rows[0][0], rows[1][0], folder / "registered")


def entry(kernel, signature):
    arguments = list(map(described, signature))
    is_prediction = kernel.__name__ == "_run_forwards" and signature[0].dtype == types.float32
    for place in () if is_prediction else OPERANDS.get(kernel.__name__, ()):
        arguments[place] = " ".join([WORD, *arguments[place].split()[1:]])
    return [f"{kernel.__module__}:{kernel.__name__}", *arguments]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lists = {
            name: [json.dumps(entry(*call)) for call in calls_of(task)] for name, task in tasks(Path(scratch))
        }
    parts = (f'"{name}": [\n' + ",\n".join(lines) + "\n]" for name, lines in lists.items())
    USUAL_KERNELS.write_text("{\n" + ",\n".join(parts) + "\n}\n")
