"""An int8 copy of a pretrained backbone's graph."""

import onnx
from onnx import numpy_helper

from demur.schema.arrays import Pixels
from demur_training.export.quantise_convolutions import quantise_convolutions
from demur_training.export.quantise_dense import dense_layers, quantise_dense


def quantise_pretrained(graph: bytes, samples: Pixels) -> bytes:
    """Quantise the dense layers or the convolutions, whichever hold most of the weights."""
    model = onnx.load_from_string(graph)
    arrays = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    in_dense = sum(arrays[node.input[1]].size for node in dense_layers(model, arrays))
    is_dense = 2 * in_dense >= sum(each.size for each in arrays.values())
    return (quantise_dense if is_dense else quantise_convolutions)(model, arrays, samples)
