"""What every peer serves: decode, one ONNX graph, and the class probabilities."""

import io
import os

import numpy as np
from PIL import Image

BATCH = int(os.environ["PEER_BATCH"])
WORKERS = 2


class Classifier:
    def __init__(self) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        providers = [f"{os.environ['PEER_DEVICE'].upper()}ExecutionProvider"]
        self._session = onnxruntime.InferenceSession(os.environ["PEER_GRAPH"], options, providers)
        if self._session.get_providers()[0] != providers[0]:
            raise RuntimeError(f"ONNX Runtime cannot use {providers[0]}.")
        self.decode = _plain_decode
        if size := os.environ.get("PEER_DEMUR_SIZE"):
            from demur.images import read_pixels
            from demur.schema.manifest import Preprocessing

            preprocessing = Preprocessing(size=int(size))
            self.decode = lambda body: read_pixels(body, preprocessing)
        elif side := os.environ.get("PEER_SIZE"):  # for a graph that takes bytes
            self.decode = lambda body: _resized(body, int(side))

    def predict(self, images: list[np.ndarray]) -> list[dict[str, object]]:
        (logits,) = self._session.run(None, {"pixels": np.stack(images)})
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        rows = (weights / weights.sum(axis=1, keepdims=True)).tolist()
        return [{"label": row.index(max(row)), "probabilities": row} for row in rows]


def _plain_decode(body: bytes) -> np.ndarray:
    return _resized(body, 64).astype(np.float32).transpose(2, 0, 1) / 255


def _resized(body: bytes, side: int) -> np.ndarray:
    image = Image.open(io.BytesIO(body)).convert("RGB")
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))
