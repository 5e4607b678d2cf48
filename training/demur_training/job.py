"""What training a classifier and training an upscaler have in common."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import JsonValue

from demur.bundle.store import check_destination
from demur.progress import Advance, WarningRecorder
from demur.schema.errors import UsageError
from demur.workflows.publishing import beside
from demur_training.loop.processes import Worker


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    out: Path
    shares: Mapping[str, float]
    may_change_shares: bool
    """Whether the user left the split to the job."""
    window: tuple[float, float] | None
    about: str | None
    shape: tuple[int, int] | None
    """The height and width that `--size` asks for."""
    epochs: int
    torchscript: bool
    seed: int
    worker: Worker
    resume: bool
    overwrite: bool
    progress: WarningRecorder

    @cached_property
    def checkpoint(self) -> Path:
        """Cached, because writing the bundle may replace the working directory."""
        return beside(self.out, ".checkpoint")

    def prepare_destination(self, *, may_restart: bool = False) -> None:
        check_destination(self.out, overwrite=self.overwrite)
        if may_restart and not self.resume:
            self.checkpoint.unlink(missing_ok=True)
        if self.checkpoint.exists() and not self.resume:
            raise UsageError(
                f"An unfinished run left {self.checkpoint}. Add --resume to go on with it. To "
                "start again, delete it, or add --overwrite to a --tune-only run."
            )
        if self.resume and not self.checkpoint.exists():
            self.progress.warn("There is no finished epoch to resume from. Starting at the first.")
        self.checkpoint.parent.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def training(self, steps_per_epoch: int, *, epochs_done: int) -> Iterator[Advance]:
        self.progress.note(f"Training on {self.worker.device.type}")
        if epochs_done:
            self.progress.note(f"Resuming after epoch {epochs_done}.")
        total, done = self.epochs * steps_per_epoch, epochs_done * steps_per_epoch
        with self.progress.steps("Training", total, done=done) as advance:
            yield advance

    def provenance(
        self, settings: Mapping[str, JsonValue], sizes: Mapping[str, int]
    ) -> dict[str, JsonValue]:
        """How the model was made, for its card."""
        training = {**settings, "device": self.worker.device.type}
        about: dict[str, JsonValue] = {"about": self.about} if self.about else {}
        return {"training": training, "splits": {**sizes}, **about}
