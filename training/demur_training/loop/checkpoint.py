"""The state of a run at the end of an epoch, kept beside the bundle until it is written."""

import io
import os
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from demur.schema.errors import ModelError, UsageError
from demur_training.recipe import Pooling


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    identity: dict[str, str]
    """The settings and the data. A run resumes only from its own checkpoint."""
    choice: tuple[int, Pooling] | None = None
    """A pretrained backbone's depth and pooling, which another device might choose otherwise."""

    def save(self, state: dict[str, Any]) -> None:
        content = io.BytesIO()
        torch.save({"identity": self.identity, "choice": self.choice, "state": state}, content)
        draft = self.path.with_name(f"{self.path.name}.new")
        try:
            with draft.open("wb") as file:
                file.write(content.getbuffer())
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise ModelError(
                f"Cannot write {self.path}: {error.strerror}. Make room, then add --resume."
            ) from error

    def load(self) -> dict[str, Any] | None:
        return dict(self._read()["state"]) if self.path.exists() else None

    def stored_choice(self) -> tuple[int | None, Pooling] | None:
        """An earlier release stored none. It ran the whole backbone, and favoured the centre."""
        return self._read().get("choice", (None, "centre")) if self.path.exists() else None

    def _read(self) -> dict[str, Any]:
        try:
            stored = torch.load(self.path, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
            raise ModelError(f"{self.path} is damaged. Delete it to start again.") from error
        known = stored["identity"]
        if changed := [k for k, v in self.identity.items() if known.get(k, repr(None)) != v]:
            raise UsageError(
                f"{self.path} is from a run with other {' and '.join(changed)}. "
                "Repeat that run's command with --resume, or delete the file to start again."
            )
        return dict(stored)
