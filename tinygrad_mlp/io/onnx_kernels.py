"""Each kernel in ONNX operators. Layers are never mentioned: they are whatever calls they made."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from .onnx_graph import BATCHES, NOT_THE_SAME, Graph, element_type
from .tracing import Call, Trace, refuse

OPSET = 18
_IR_VERSION = 8  # the one that came with this opset, so that older runtimes accept the file

_SAME_NAME = ("neg", "abs", "sign", "sqrt", "exp", "log", "sin", "cos", "tanh", "sigmoid", "relu")
_OPERATORS = {op: op.capitalize() for op in (*_SAME_NAME, "add", "sub", "mul", "div", "pow")} | {
    "maximum": "Max",
    "minimum": "Min",
    "where": "Where",
    "and": "And",
    "or": "Or",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "eq": "Equal",
}
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_REDUCTIONS = {"sum": "ReduceSum", "max": "ReduceMax", "min": "ReduceMin"}
_SOFTMAXES = {("softmax",): "Softmax", ("log_softmax",): "LogSoftmax"}


def to_onnx(traces: Sequence[Trace], output_name: str) -> onnx.ModelProto:
    """One model for any number of rows, from a trace at each of `BATCHES`."""
    outlines = [
        [(call.kernel, call.options.get("op")) for call in trace.calls] + [len(trace.outputs)]
        for trace in traces
    ]
    if any(outline != outlines[0] for outline in outlines):
        refuse(NOT_THE_SAME)
    inputs = list(zip(*(trace.inputs for trace in traces), strict=True))
    outputs = list(zip(*(trace.outputs for trace in traces), strict=True))
    input_names, output_names = _names("input", len(inputs)), _names(output_name, len(outputs))

    graph = Graph(input_names, inputs)
    for calls in zip(*(trace.calls for trace in traces), strict=True):
        store = graph.write if calls[0].options.get("in_place") else graph.define
        store([call.result for call in calls], _translate(graph, calls))
    results: Any
    for name, results in zip(output_names, outputs, strict=True):
        graph.node("Identity", graph.read(results, results[0].dtype), name=name)

    body = helper.make_graph(
        graph.nodes,
        "model",
        list(map(_declare, input_names, inputs)),
        list(map(_declare, output_names, outputs)),
        graph.initializers,
    )
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(
        body, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="tinygrad_mlp"
    )


def _names(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}_{index}" for index in range(count)]


def _declare(name: str, values: Sequence[Any]) -> Any:
    shape = [
        sizes[0] if len(set(sizes)) == 1 else "batch" if sizes == BATCHES else None
        for sizes in zip(*(value.shape for value in values), strict=True)
    ]
    return helper.make_tensor_value_info(name, element_type(values[0].dtype), shape)


def _translate(graph: Graph, calls: Sequence[Call]) -> str:
    """The result of one call, as each trace saw it."""
    kernel, options, dtype = calls[0].kernel, calls[0].options, calls[0].result.dtype
    operands: list[Any] = list(zip(*(call.operands for call in calls), strict=True))
    if kernel == "elementwise":
        return _elementwise(graph, options["op"], operands, dtype)
    if kernel == "matmul":
        return graph.node("MatMul", *(graph.read(x, dtype) for x in operands))
    if kernel == "gather":
        table, indices = graph.read(operands[0], dtype), graph.read(operands[1], np.int64)
        return graph.node("Gather", table, indices, axis=options["axis"])
    if kernel == "reduce":
        x = graph.read(operands[0], operands[0][0].dtype)
        if options["op"] == "argmax":
            return graph.node("ArgMax", x, axis=1, keepdims=0)
        return graph.node(_REDUCTIONS[options["op"]], x, graph.literal([1]), keepdims=0)
    if kernel == "softmax" and options["results"] in _SOFTMAXES:
        return graph.node(_SOFTMAXES[options["results"]], graph.read(operands[0], dtype), axis=1)
    if kernel == "host":
        refuse(
            f"the op {options.get('name', 'x[...] = v')!r} runs in NumPy here, not in a kernel. "
            "Compute in floats, and index with slices or with one array of integers"
        )
    refuse(f"the kernel {options.get('results', [kernel])[0]!r} has no ONNX form")


def _elementwise(graph: Graph, op: str, operands: list[Any], result: np.dtype[Any]) -> str:
    dtype = result
    if op in ("and", "or"):
        dtype = np.dtype(bool)
    elif op in _COMPARISONS:
        floats = [x[0].dtype for x in operands if hasattr(x[0], "dtype") and x[0].dtype.kind == "f"]
        dtype = np.result_type(np.float32, *floats)
    values = [
        graph.read(x, bool if op == "where" and place == 0 else dtype)
        for place, x in enumerate(operands)
    ]
    value = _apply(graph, op, values, dtype)
    return graph.cast(value, bool if op in _COMPARISONS else dtype, result)


def _apply(graph: Graph, op: str, values: list[str], dtype: np.dtype[Any]) -> str:
    node, x = graph.node, values[0]

    def number(value: float) -> str:
        return graph.literal(value, dtype)

    match op:
        case "copy":
            return x
        case "ne":
            return node("Not", node("Equal", *values))
        case "expm1":
            return node("Sub", node("Exp", x), number(1))
        case "log1p":
            return node("Log", node("Add", x, number(1)))
        case "chain":
            return node("Where", node("Equal", x, number(0)), number(0), node("Mul", *values))
        case "softplus":  # ONNX Runtime has its own for float32 only
            tail = node("Exp", node("Neg", node("Abs", x)))
            return node("Add", node("Relu", x), _apply(graph, "log1p", [tail], dtype))
        case "normal_cdf":  # and its Erf is for float32 only
            scaled = graph.cast(node("Div", x, number(math.sqrt(2))), dtype, np.float32)
            erf = graph.cast(node("Erf", scaled), np.float32, dtype)
            return node("Mul", node("Add", erf, number(1)), number(0.5))
    return node(_OPERATORS[op], *values)
