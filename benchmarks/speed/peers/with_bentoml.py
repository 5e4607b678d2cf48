import base64

import bentoml
from classifier import BATCH, WORKERS, Classifier


@bentoml.service(
    workers=WORKERS, logging={"access": {"enabled": False}}, metrics={"enabled": False}
)
class Service:
    def __init__(self) -> None:
        self.classifier = Classifier()

    @bentoml.api(batchable=BATCH > 1, max_batch_size=max(BATCH, 2))
    async def predict(self, images: list[str]) -> list[dict]:
        return self.classifier.predict(
            [self.classifier.decode(base64.b64decode(i)) for i in images]
        )
