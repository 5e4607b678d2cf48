import base64
import sys

import litserve
from classifier import BATCH, WORKERS, Classifier


class Api(litserve.LitAPI):
    def setup(self, device: str) -> None:
        self.classifier = Classifier()

    def decode_request(self, request: dict) -> object:
        return self.classifier.decode(base64.b64decode(request["images"][0]))

    def batch(self, inputs: list) -> list:
        return inputs

    def predict(self, inputs: object) -> object:
        if BATCH > 1:
            return self.classifier.predict(inputs)
        return self.classifier.predict([inputs])[0]


if __name__ == "__main__":
    api = Api(max_batch_size=BATCH, batch_timeout=0.001 if BATCH > 1 else 0)
    server = litserve.LitServer(api, "cpu", workers_per_device=WORKERS, fast_queue=True)
    server.run("127.0.0.1", sys.argv[1], log_level="warning", generate_client_file=False)
