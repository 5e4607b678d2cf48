"""The job behind `demur loadtest`."""

import math
import random
from typing import Annotated
from urllib.parse import quote

import httpx
from pydantic import Field

from demur.client import Client
from demur.datasets import find_images
from demur.monitoring.load_test import Load, LoadResult
from demur.schema.errors import UsageError
from demur.workflows.arguments import Count, Paths, Positive, checked

_IMAGE_BYTES = 256 << 20
_SECONDS = 10


@checked
def loadtest(
    url: str,
    images: Paths,
    *,
    model: str | None = None,
    concurrency: Annotated[int, Field(ge=1, le=1000)] | None = None,
    rate: Positive | None = None,
    duration: Positive | None = None,
    requests: Count | None = None,
    timeout: Positive = 30,
    api_key: str | None = None,
) -> LoadResult:
    with Client(url, api_key=api_key, timeout=timeout, retries=0) as client:
        served = [info.name for info in client.models() if info.task == "classify"]
    if model not in served and (model is not None or len(served) != 1):
        raise UsageError(f"Choose one of the server's classifiers with --model: {served}.")
    files = find_images(images)
    random.Random(0).shuffle(files)  # Class folders in their order would look like drift.
    bodies, size = [], 0
    for file in files[:requests]:
        bodies.append(file.read_bytes())
        if (size := size + len(bodies[-1])) > _IMAGE_BYTES:
            break
    route = f"{url.rstrip('/')}/v1/models/{quote(model or served[0], safe='')}/predict"
    headers = {b"x-api-key": api_key.strip().encode()} if api_key else {}
    return Load(
        posts=[httpx.Request("POST", route, content=body, headers=headers) for body in bodies],
        concurrency=concurrency or (64 if rate else 8),
        rate=rate,
        requests=requests,
        duration=duration or (math.inf if requests else _SECONDS),
        timeout=timeout,
    ).run()
