"""The audit draw, a case's id and a group's. All are keyed hashes, so replicas agree unasked."""

import json
from hashlib import blake2b

from demur.images.formats import format_of
from demur.review.cases import Upload
from demur.schema.model_info import ModelInfo


def is_drawn(upload: Upload, *, share: float, secret: bytes) -> bool:
    """Whether a file is drawn for the audit. Without the secret, no sender can tell or choose.

    A group is drawn whole. Without one, each frame of a stack has its own draw, or one stack could
    decide a verdict.
    """
    unit = f"group {upload.group}" if upload.group else f"{upload.sha256} {upload.frame or 0}"
    draw = blake2b(unit.encode(), key=secret, digest_size=8, person=b"audit").digest()
    return int.from_bytes(draw) < share * 2**64


def case_id(upload: Upload, model: ModelInfo, *, secret: bytes) -> str:
    """One picture is one case for all versions of a model that choose among the same classes."""
    channels = upload.channels if format_of(upload.data) == "NPY" else None  # Others ignore it.
    parts = model.name, sorted(model.classes), upload.sha256, upload.frame or 0, channels
    text = json.dumps(parts).encode()
    return blake2b(text, key=secret, digest_size=16, person=b"case").hexdigest()


def group_hash(group: str, *, secret: bytes) -> str:
    return blake2b(group.encode(), key=secret, digest_size=16, person=b"group").hexdigest()
