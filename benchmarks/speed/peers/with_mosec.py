import json

from classifier import BATCH, WORKERS, Classifier
from mosec import Server, Worker


class Inference(Worker):
    def __init__(self) -> None:
        super().__init__()
        self.classifier = Classifier()

    def deserialize(self, data: bytes) -> object:
        return self.classifier.decode(data)

    def forward(self, data: object) -> object:
        return self.classifier.predict(data) if BATCH > 1 else self.classifier.predict([data])[0]

    def serialize(self, data: object) -> bytes:
        return json.dumps(data).encode()


if __name__ == "__main__":
    server = Server()
    server.append_worker(
        Inference, num=WORKERS, max_batch_size=BATCH, max_wait_time=1, route="/predict"
    )
    server.run()
