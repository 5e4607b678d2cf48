"""What a server can be told. `demur serve` has a flag and a variable for each field."""

from dataclasses import dataclass, field
from pathlib import Path

from demur.runtimes import available_cpus
from demur.schema.errors import UsageError
from demur.schema.model_info import Device, PrecisionChoice, RuntimeName

_MEBIBYTE = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Limits on the queue and on bytes in flight apply to each worker. Times are in seconds."""

    models: tuple[str, ...] = ()
    require_models: bool = False
    runtime: RuntimeName = "onnx"
    device: Device = "auto"
    precision: PrecisionChoice = "auto"

    host: str = "127.0.0.1"
    port: int = 8000
    workers: int = 1
    threads: int | None = None
    batch_size: int = 32

    max_body_bytes: int = 32 * _MEBIBYTE
    max_pixels: int = 64_000_000
    max_batch_images: int = 64
    max_queue: int = 256
    max_bytes_in_flight: int = 256 * _MEBIBYTE
    read_timeout: float = 30.0

    api_keys: tuple[str, ...] = field(default=(), repr=False)
    tls_cert: Path | None = None
    tls_key: Path | None = None
    max_risk: float | None = None
    console: bool = True

    sources: tuple[str, ...] = ()
    decision_log: Path | None = None
    access_log: bool = False
    drain_time: float = 1.0
    shutdown_timeout: float = 20.0

    def __post_init__(self) -> None:
        if self.require_models and not self.models:
            raise UsageError(
                "No model is named, and --require-models forbids serving the shipped ones "
                "instead. Pass a bundle folder, or set DEMUR_MODELS."
            )
        if self.max_risk is not None and not 0 < self.max_risk < 1:
            raise UsageError("--max-risk must be between 0 and 1. For 5%, pass 0.05.")
        if self.tls_key and not self.tls_cert:
            raise UsageError("--tls-key needs its certificate. Pass --tls-cert too.")

    @property
    def threads_per_worker(self) -> int:
        return self.threads or max(1, available_cpus() // self.workers)
