"""A finished graph in torch, for TorchScript and for checking the export.

The fitted heads exist only as ONNX nodes, which are translated here one by one.
"""

from collections.abc import Callable
from typing import Any

import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from demur.heads.fitting import Finished
from demur.runtimes.base import INPUT_NAME
from demur_training.methods.base import Tensors
from demur_training.methods.network import Network
from demur_training.model.summaries import SUMMARY, Summaries, Summariser

# Each takes the node's inputs, then its attributes by name, as `demur.heads` uses them.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Div": torch.div,
    "Log": torch.log,
    "Sqrt": torch.sqrt,
    "Relu": torch.relu,
    "Clip": torch.clamp,
    "MatMul": torch.matmul,
    "Gemm": lambda value, weights, bias: torch.addmm(bias, value, weights),
    "Cast": lambda value, to: value.float(),
    "Concat": lambda *values, axis: torch.cat(values, axis),
    "Gather": lambda value, indices, axis=0: value.index_select(axis, indices),
    "Reshape": lambda value, shape: value.reshape(shape.tolist()),
    "ArgMax": lambda value, axis, keepdims: value.argmax(axis, bool(keepdims)),
    "ReduceMean": lambda value, axes, keepdims: value.mean(axes.tolist(), bool(keepdims)),
    "ReduceL2": lambda value, axes, keepdims: value.norm(2, axes.tolist(), bool(keepdims)),
}


class FinishedNetwork(nn.Module):
    def __init__(self, network: Network, summariser: Summariser | None, finished: Finished) -> None:
        """`summariser` is the backbone, where that was exported apart from the network."""
        super().__init__()
        self.network, self.summariser, self._finished = network, summariser, finished
        for each in finished.heads.initializer:
            self.register_buffer(each.name, torch.tensor(numpy_helper.to_array(each)))
        self.eval()

    def forward(self, pixels: Tensor) -> Tensors:
        batch = Summaries(self.summariser(pixels)[SUMMARY]) if self.summariser else pixels
        values = {
            INPUT_NAME: pixels,
            **self.network(batch),
            **dict(self.named_buffers(recurse=False)),
        }
        for node in self._finished.heads.node:
            attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            inputs = [values[name] for name in node.input]
            values[node.output[0]] = _OPERATORS[node.op_type](*inputs, **attributes)
        return {name: values[name] for name in self._finished.outputs}
