"""ONNX Runtime, on a graph of Gemm and Relu nodes that it can fuse and pre-pack."""

import os

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from tinygrad_mlp.bench.tasks import Prediction, Trial, computation


def predict(task: Prediction) -> Trial:
    nodes, constants = [], []
    for i, weight in enumerate(task.workload.weights()):
        if i:
            nodes.append(helper.make_node("Relu", [f"z{i - 1}"], [f"x{i}"]))
        nodes.append(helper.make_node("Gemm", [f"x{i}", f"w{i}", f"b{i}"], [f"z{i}"]))
        constants.append(numpy_helper.from_array(weight, f"w{i}"))
        constants.append(numpy_helper.from_array(np.zeros_like(weight[0]), f"b{i}"))
    x, outputs = task.inputs(), list(nodes[-1].output)
    graph = helper.make_graph(
        nodes,
        "mlp",
        [helper.make_tensor_value_info("x0", TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info(outputs[0], TensorProto.FLOAT, None)],
        constants,
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))  # 0 means all cores
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return computation(lambda: session.run(outputs, {"x0": x})[0])
