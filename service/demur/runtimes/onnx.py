"""ONNX Runtime."""

import logging
from typing import Any

import onnxruntime as ort

from demur.runtimes.base import INPUT_NAME
from demur.runtimes.nvidia import cuda_advice
from demur.schema.arrays import Outputs, Pixels
from demur.schema.errors import BundleError, DeviceError
from demur.schema.model_info import Device

logger = logging.getLogger("demur")

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# TF32 would move the logits by more than a certificate allows. The default convolution search
# times every algorithm, for each new shape.
_CUDA_OPTIONS = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}


class OnnxRuntime:
    def __init__(self, graph: bytes, *, device: Device, threads: int) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # In the graph's own order, a stage's means are taken while its map is still in the cache.
        options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
        # Idle threads that spin take the cores that decode the next images.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        session = None
        if device != "cpu" and lists_cuda():
            ort.preload_dlls()
            try:
                session = _open(graph, options, [(_CUDA, _CUDA_OPTIONS), _CPU])
            except BundleError as error:  # Its libraries may load where there is no GPU to use.
                logger.warning("Cannot use CUDA: %s", error.__cause__)
        self._session = session or _open(graph, options, [_CPU])
        # The GPU build lists CUDA even where it cannot load, so ask the session.
        self.device = "cuda" if self._session.get_providers()[0] == _CUDA else "cpu"
        if device == "cuda" and self.device != "cuda":
            advice = cuda_advice(
                "Replace onnxruntime with onnxruntime-gpu[cuda,cudnn] and check the driver, "
                "or use --device cpu."
            )
            raise DeviceError(f"ONNX Runtime cannot use CUDA here. {advice}")
        self._names = [output.name for output in self._session.get_outputs()]

    def run(self, pixels: Pixels) -> Outputs:
        arrays = self._session.run(self._names, {INPUT_NAME: pixels})
        return dict(zip(self._names, arrays, strict=True))


def lists_cuda() -> bool:
    return _CUDA in ort.get_available_providers()


def _open(graph: bytes, options: ort.SessionOptions, providers: list[Any]) -> ort.InferenceSession:
    try:
        return ort.InferenceSession(graph, options, providers, enable_fallback=0)
    except Exception as error:  # its errors share no narrower base
        raise BundleError(f"ONNX Runtime cannot load the graph: {error}") from error
