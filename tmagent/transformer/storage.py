"""Weight files, as safetensors or npz: one tensor per matrix, and a JSON description."""

import json
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from tmagent.errors import InputError, SourceLocation, check_version
from tmagent.files import PathLike, get_output_suffix, translate_read_errors, write_atomically
from tmagent.transformer.model import Attention, FeedForward, Floats, Layer, Layout, Model

FORMAT_VERSION = 2  # adds the tensor "rotation"; a file without one is still written as version 1
MAX_WEIGHT_BYTES = 2**30
SUFFIXES = ".safetensors", ".npz"

# The description is a tensor of UTF-8 bytes, since the usual way to edit a safetensors file
# (load_file, then save_file) drops the header's metadata.
_DESCRIPTION = "description"
_BFLOAT16 = np.dtype("V2")  # numpy has no bfloat16, and this is what an npz file holds for one
_SAFETENSORS_DTYPES: dict[str, Any] = {"BF16": _BFLOAT16, "BOOL": bool} | {
    f"{kind.upper()}{bits}": f"<{kind}{bits // 8}" for kind in "fiu" for bits in (8, 16, 32, 64)
}


class WeightFile(NamedTuple):
    """The contents of a weight file."""

    model: Model
    tensors: dict[str, Floats]  # those that are not the model's matrices, such as embeddings
    about: dict[str, Any]  # the caller's JSON metadata
    stored_as: str | None = None  # the narrowest type in the file; the model's is float32 or more

    @property
    def summary(self) -> dict[str, Any]:
        """The format's name, and the oldest version that can hold these contents."""
        return {"format": "tmagent", "format_version": 2 if "rotation" in self.tensors else 1}


def save_model(
    path: PathLike,
    model: Model,
    tensors: Mapping[str, Floats] | None = None,
    about: Mapping[str, Any] | None = None,
) -> None:
    """Write a weight file atomically.

    Args:
        path: The destination. Its suffix, one of `SUFFIXES`, selects the container format.
        model: The weights.
        tensors: Additional tensors, such as embeddings.
        about: Metadata, which must be serialisable as JSON.

    Raises:
        InputError: The suffix is unknown, or the file cannot be written.
    """
    suffix = get_output_suffix(path, "weight file", SUFFIXES)
    contents = WeightFile(model, dict(tensors or {}), dict(about or {}))
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        if suffix == ".npz":
            np.savez_compressed(file, **_collect_arrays(contents))
        else:
            file.write(to_bytes(contents))


def to_bytes(contents: WeightFile) -> bytes:
    """Serialise `contents` as a safetensors file."""
    header = {key: str(value) for key, value in contents.summary.items()}
    header["layout"] = json.dumps(contents.model.layout.spans())
    return safetensors.numpy.save(_collect_arrays(contents), header)


def _collect_arrays(contents: WeightFile) -> dict[str, Any]:
    model, tensors, about, _ = contents
    layers = [
        {"name": layer.name, "job": layer.job}
        | ({"causal": layer.causal} if isinstance(layer, Attention) else {})
        for layer in model.layers
    ]
    description = {"layout": model.layout.spans(), "layers": layers, "about": about}
    arrays = {
        name: np.ascontiguousarray(array) for name, array in (model.tensors() | tensors).items()
    }
    text = json.dumps(contents.summary | description)
    return arrays | {_DESCRIPTION: np.frombuffer(text.encode(), np.uint8)}


def load_model(path: PathLike) -> WeightFile:
    """Read the weight file `path`, or raise `InputError` if it is unreadable or invalid."""
    with translate_read_errors(path):
        return _load_contents(lambda: _read_arrays(Path(path)), SourceLocation(str(path)))


def from_bytes(data: bytes) -> WeightFile:
    """Deserialise the result of `to_bytes`, or raise `InputError` if `data` is invalid."""
    return _load_contents(lambda: _parse_safetensors(data), None)


def _load_contents(
    read_arrays: Callable[[], dict[str, Any]], location: SourceLocation | None
) -> WeightFile:
    try:
        arrays = read_arrays()
        description = json.loads(arrays.pop(_DESCRIPTION).tobytes())
        check_version("the file", description["format_version"], FORMAT_VERSION, location)
        return _build_weight_file(description, arrays)
    except KeyError as error:
        hint = "write one with `tmagent compile -o`, and keep all its tensors when editing"
        raise InputError(f"not a whole weight file: it has no {error}", location, hint) from error
    except InputError, OSError, MemoryError:
        raise
    except Exception as error:  # numpy, zipfile and safetensors raise many kinds on damaged input
        raise InputError(f"not a usable weight file: {error}", location) from error


def _read_arrays(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        size = path.stat().st_size  # 0 for a device, which may be endless
        is_npz = path.suffix.lower() == ".npz"
        if is_npz:
            size = sum(entry.file_size for entry in zipfile.ZipFile(file).infolist())
        if size > MAX_WEIGHT_BYTES:
            raise ValueError(f"its tensors are over the limit of {MAX_WEIGHT_BYTES // 2**30} GiB")
        return dict(NpzFile(file)) if is_npz else _parse_safetensors(file.read(size))


def _parse_safetensors(data: bytes) -> dict[str, Any]:
    arrays = {}
    for name, tensor in safetensors.deserialize(data):  # type: ignore[no-untyped-call]
        if tensor["dtype"] not in _SAFETENSORS_DTYPES:
            raise ValueError(f"tensor {name!r} has the type {tensor['dtype']}")
        values = np.frombuffer(tensor["data"], _SAFETENSORS_DTYPES[tensor["dtype"]])
        arrays[name] = values.reshape(tensor["shape"])
    return arrays


def _widen_bfloat16(array: NDArray[Any]) -> NDArray[Any]:
    """Convert `array` to float32 if it is bfloat16, which is the upper half of a float32."""
    if array.dtype != _BFLOAT16:
        return array
    return (array.view("<u2").astype(np.uint32) << 16).view(np.float32)


def _build_weight_file(description: dict[str, Any], arrays: dict[str, Any]) -> WeightFile:
    # An edit may widen or narrow a few tensors. The model keeps a single type, the most common.
    types = [array.dtype for array in arrays.values()]
    narrowest = min(types, key=lambda dtype: dtype.itemsize)
    dtype = np.float64 if Counter(types).most_common(1)[0][0] == np.float64 else np.float32
    with np.errstate(over="ignore"):
        arrays = {name: _widen_bfloat16(array).astype(dtype) for name, array in arrays.items()}
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise ValueError(f"tensor {name!r} holds a number that is not finite")
    layout = Layout({name: stop - start for name, (start, stop) in description["layout"].items()})
    layers: list[Layer] = []
    for entry in description["layers"]:
        name = entry["name"]
        layer_class = Attention if "causal" in entry else FeedForward
        fields: dict[str, Any] = {
            part: arrays.pop(f"{name}.{part}") for part in layer_class.MATRICES
        }
        if "causal" in entry:
            fields["causal"] = tuple(entry["causal"])
        layer = layer_class(
            name=name, job=entry["job"], norm=arrays.pop(f"{name}.norm", None), **fields
        )
        _check_shapes(layout, layer)
        layers.append(layer)
    stored_as = "bfloat16" if narrowest == _BFLOAT16 else narrowest.name
    return WeightFile(Model(layout, tuple(layers)), arrays, dict(description["about"]), stored_as)


def _check_shapes(layout: Layout, layer: Layer) -> None:
    width = layout.width
    hidden_width = len(layer.output)
    key_width = layer.key.shape[-1] if isinstance(layer, Attention) else 0
    shapes = {
        "norm": (width,),
        "query": (width, key_width),
        "key": (width, key_width),
        "value": (width, hidden_width),
        "input": (width, hidden_width),
        "bias": (hidden_width,),
        "output": (hidden_width, width),
    }
    for part, matrix in layer.get_matrices().items():
        if matrix.shape != shapes[part]:
            raise ValueError(f"{layer.name}.{part} has shape {matrix.shape}, not {shapes[part]}")
    if isinstance(layer, Attention) and (
        key_width % layer.head_count or hidden_width % layer.head_count
    ):
        raise ValueError(f"the matrices of {layer.name} do not split into {layer.head_count} heads")
