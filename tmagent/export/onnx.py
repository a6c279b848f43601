"""A program's forward pass as an ONNX graph of standard operators."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tmagent.agent import MachineSource, prepare_program
from tmagent.errors import require_extra
from tmagent.export.circuit import circuit
from tmagent.files import PathLike, write_atomically
from tmagent.transformer.model import Attention, FeedForward, Model

with require_extra("onnx", "onnx"):
    import onnx
    from onnx import helper, numpy_helper

OPSET = 17
IR_VERSION = 8  # the one that came with opset 17; runtimes refuse those newer than themselves


def save_onnx(machine: MachineSource, path: PathLike) -> None:
    """Save a program's forward pass as a graph from `context` to `output`, both [tokens, d].

    Args:
        machine: A machine, or a program whose weights may be edited or trained.
        path: The file to write.

    Raises:
        InputError: `path` cannot be written, or the `onnx` extra is missing.
    """
    program = prepare_program(machine)
    rotation = program.network.rotation
    metadata = {
        "machine": program.machine.name,
        "encoding": program.encoding,
        "window": program.window,
        "states": program.states,
        "symbols": program.symbols,
        "layout": program.layout.spans(),
        "dimensions": program.layout.get_dimension_names(),
        "rotation": None if rotation is None else rotation.tolist(),
        "circuit": circuit(program),
    }
    model = helper.make_model(
        _GraphBuilder(program.model).build_graph(),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="tmagent",
    )
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(model.SerializeToString())


class _GraphBuilder:
    """Builds the graph of one model. Each `_add` method returns the name of its result."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def build_graph(self) -> onnx.GraphProto:
        stream = "context"
        mask = self._add_causal_mask()
        for layer in self._model.layers:
            if isinstance(layer, Attention):
                heads = [
                    self._add_head(layer, head, stream, mask) for head in range(layer.head_count)
                ]
                hidden = self._add_node("Concat", f"{layer.name}.hidden", *heads, axis=1)
            else:
                hidden = self._add_relu_units(layer, stream)
            added = self._add_matmul(hidden, f"{layer.name}.output", layer.output)
            stream = self._add_node("Add", f"{layer.name}.residual", stream, added)
        self._add_node("Identity", "output", stream)
        element_type = helper.np_dtype_to_tensor_dtype(self._model.dtype)
        context, output = (
            helper.make_tensor_value_info(name, element_type, ["tokens", self._model.layout.width])
            for name in ("context", "output")
        )
        return helper.make_graph(self._nodes, "tmagent", [context], [output], self._constants)

    def _add_node(self, operator: str, name: str, *inputs: str, **attributes: Any) -> str:
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def _add_constant(self, name: str, array: NDArray[np.generic]) -> str:
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def _add_matmul(self, rows: str, name: str, matrix: NDArray[np.generic]) -> str:
        return self._add_node("MatMul", f"{name}.product", rows, self._add_constant(name, matrix))

    def _add_causal_mask(self) -> str:  # [tokens, tokens], -inf above the diagonal
        token_count = self._add_node("Shape", "mask.tokens", "context", end=1)
        shape = self._add_node("Concat", "mask.shape", token_count, token_count, axis=0)
        minus_infinity = numpy_helper.from_array(np.array([-np.inf], self._model.dtype))
        full = self._add_node("ConstantOfShape", "mask.full", shape, value=minus_infinity)
        return self._add_node(
            "Trilu", "mask", full, self._add_constant("mask.above", np.array(1, np.int64))
        )

    def _add_head(self, layer: Attention, head: int, stream: str, mask: str) -> str:
        name = f"{layer.name}.{head}"
        queries, keys, values = (
            self._add_matmul(stream, f"{name}.{part}", matrix)
            for part, matrix in zip(
                ("query", "key", "value"), layer.get_head_matrices(head), strict=False
            )
        )
        keys = self._add_node("Transpose", f"{name}.keys", keys)
        scores = self._add_node("MatMul", f"{name}.scores", queries, keys)
        if layer.causal[head]:
            scores = self._add_node("Add", f"{name}.masked", scores, mask)
        weights = self._add_node("Softmax", f"{name}.attention", scores, axis=-1)
        return self._add_node("MatMul", f"{name}.mixed", weights, values)

    def _add_relu_units(self, layer: FeedForward, stream: str) -> str:
        product = self._add_matmul(stream, f"{layer.name}.input", layer.input)
        bias = self._add_constant(f"{layer.name}.bias", layer.bias)
        biased = self._add_node("Add", f"{layer.name}.biased", product, bias)
        return self._add_node("Relu", f"{layer.name}.hidden", biased)
