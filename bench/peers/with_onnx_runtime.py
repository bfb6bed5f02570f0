"""ONNX Runtime, on the models that PyTorch exports."""

import io
import os

import torch  # first, so that both get the C++ library that it was built with

# isort: split
import onnxruntime

from peers import Step
from peers.models import INFERENCE

WORKLOADS = INFERENCE


def prepare(name: str) -> Step:
    task = WORKLOADS[name]
    inputs = task.inputs().contiguous()
    exported = io.BytesIO()
    torch.onnx.export(task.model().eval(), (inputs,), exported, input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))  # it would count physical cores
    session = onnxruntime.InferenceSession(exported.getvalue(), options)
    feed = {"x": inputs.numpy()}
    return lambda: session.run(None, feed)
