"""`tm.export_onnx`."""

import json
from collections.abc import Sequence
from typing import Any

from ..nn import Module
from ..nn.summary import blank_inputs
from ..tensor import Tensor
from ..training import Trainer
from ..training.objective import Objective, Task
from ..training.prediction import evaluate_forward, input_dtype
from .file import FilePath, replacing
from .tracing import Trace


def export_onnx(
    source: Module | Trainer,
    path: FilePath,
    *input_shapes: Sequence[int],
    probabilities: bool | None = None,
) -> None:
    """Write the forward pass in eval mode as an ONNX file, for any number of rows.

    Give the shape of one row of each input; the default is the first layer's width. The file
    computes `tm.predict`, or with `probabilities`, `predict_proba`. That is the default for the
    Trainer of a classifier.
    """
    try:
        from onnx.helper import set_model_props
    except ModuleNotFoundError as error:
        raise ImportError(
            'export needs the onnx extra: pip install "tinygrad_mlp[onnx]"'
        ) from error
    from .onnx_graph import BATCHES
    from .onnx_kernels import to_onnx

    if isinstance(source, Trainer):
        model, objective = source.model, source.objective
        if probabilities is None:
            probabilities = objective.task not in (Task.REGRESSION, Task.UNKNOWN)
    else:
        model, objective = source, Objective("cross_entropy", ())
    dtype = input_dtype(model)

    def forward(*batch: Tensor) -> Any:
        output = evaluate_forward(model, batch)
        return objective.probabilities(output) if probabilities else output

    traces = [Trace(forward, blank_inputs(model, input_shapes, rows, dtype)) for rows in BATCHES]
    exported = to_onnx(traces, "probabilities" if probabilities else "output")
    if model.feature_names is not None:
        set_model_props(exported, {"feature_names": json.dumps(model.feature_names)})
    with replacing(path) as file:
        file.write(exported.SerializeToString())
