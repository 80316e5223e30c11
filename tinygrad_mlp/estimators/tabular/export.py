"""A fitted bag as an ONNX model that takes the raw columns."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, compose, helper, numpy_helper

from ...io import onnx_of
from ...tensor import Tensor, no_grad, zeros
from .columns import Column

_OURS = "tinygrad_mlp/"  # before each inner name, so that no column's name is taken


def onnx_of_table(
    columns: Sequence[Column],
    forward: Callable[[Tensor], Mapping[str, Tensor]],
    metadata: Mapping[str, Any],
) -> Any:
    """Each column is an input: a vector of strings for a category, and of doubles otherwise."""
    with no_grad():
        inner = onnx_of(
            lambda inputs: forward(inputs["matrix"]),
            lambda rows: {"matrix": zeros(rows, len(columns), dtype=np.float64)},
        )
    model = compose.add_prefix(inner, _OURS)
    graph = model.graph
    nodes: list[Any] = []

    def node(op: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [f"{_OURS}column_{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    del graph.input[:]
    axis, parts = node("Constant", value=numpy_helper.from_array(np.array([1], np.int64))), []
    for column in columns:
        value, is_text = column.name or "_", column.kind == "category"
        kind = TensorProto.STRING if is_text else TensorProto.DOUBLE
        graph.input.append(helper.make_tensor_value_info(value, kind, ["batch"]))
        if is_text:
            codes = range(1, len(column.levels) + 1)
            table = {"keys_strings": column.levels, "values_int64s": codes, "default_int64": 0}
            value = node("LabelEncoder", value, domain="ai.onnx.ml", **table)
            value = node("Cast", value, to=TensorProto.DOUBLE)
        parts.append(node("Unsqueeze", value, axis))
    nodes.append(helper.make_node("Concat", parts, [f"{_OURS}matrix"], axis=1))
    nodes += graph.node
    for output in graph.output:
        name = output.name.removeprefix(_OURS)
        name += "_" * any(column.name == name for column in columns)
        nodes.append(helper.make_node("Identity", [output.name], [name]))
        output.name = name
    del graph.node[:]
    graph.node.extend(nodes)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 2))
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    return model
