"""What a server can be told. `demur serve` has a flag and a variable for each field."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    InstanceOf,
    PositiveInt,
    TypeAdapter,
    ValidationError,
)

from demur.runtimes import available_cpus
from demur.schema.errors import UsageError
from demur.schema.model_info import Device, PrecisionChoice, RuntimeName
from demur.text import plain_fault, split_names

LISTS = ("models", "api_keys", "review_keys", "cors_origins", "sources")
KEYS = ("api_keys", "review_keys")
_SECRET = (*KEYS, "review")  # A database's URL may hold a password.
_Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Share = Annotated[float, Field(gt=0, lt=1)]
_Text = Annotated[str, Field(min_length=1)]
_HINTS = dict.fromkeys(LISTS, " Pass a list of strings, none of them empty.")
_HINTS["max_risk"] = _HINTS["audit_share"] = " For 5%, pass 0.05."
_HINTS["cors_origins"] = " Pass a list of origins with no path, such as https://lab.example:8443."
_MEBIBYTE = 1 << 20


def _as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_origin(text: str) -> str:
    """Spell it as a browser does."""
    if not re.fullmatch(r"\*|[a-z][a-z+.-]*://[^/*?#@\s]+", origin := text.lower().rstrip("/")):
        raise ValueError("should be a scheme and a host")
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")


_Origin = Annotated[str, AfterValidator(_as_origin)]


def _setting(group: str, default: object, help: str, *, repr: bool = True) -> Any:
    return field(default=default, repr=repr, metadata={"group": group, "help": help})


_models, _process, _limit, _access, _records, _review = (
    partial(_setting, group)
    for group in ("Models", "Process", "Limits", "Access", "Records", "Review")
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Raises a UsageError for a value of the wrong type or out of its range."""

    models: tuple[_Text | InstanceOf[os.PathLike[str]], ...] = ()
    require_models: bool = _models(False, "Fail if no model is named. For production.")
    runtime: RuntimeName = _models("onnx", "torchscript runs code from the bundle.")
    device: Device = _models("auto", "cuda fails without CUDA, where auto takes the CPU.")
    precision: PrecisionChoice = _models("auto", "auto takes int8 on a CPU, if the bundle has it.")

    host: str = _process("127.0.0.1", "0.0.0.0 opens the server to the network.")
    port: Annotated[int, Field(ge=0, le=65535)] = _process(8000, "0 takes a free one.")
    workers: PositiveInt = _process(1, "One a CPU gives the most throughput.")
    threads: PositiveInt | None = _process(None, "For each worker. Default: CPUs / workers.")
    batch_size: PositiveInt = _process(32, "Most images in one pass of the graph.")
    drain_time: _Seconds = _process(1.0, "Seconds to serve on after SIGTERM.")
    shutdown_timeout: _Seconds = _process(20.0, "Seconds, after that, to finish.")

    max_body_bytes: PositiveInt = _limit(32 * _MEBIBYTE, "Of one request.")
    max_pixels: PositiveInt = _limit(64_000_000, "Of one image.")
    max_batch_images: PositiveInt = _limit(64, "In one request to the batch route.")
    max_queue: PositiveInt = _limit(256, "Images waiting in one worker.")
    max_bytes_in_flight: PositiveInt = _limit(256 * _MEBIBYTE, "Of all the bodies in one worker.")
    max_decode_bytes: PositiveInt = _limit(1024 * _MEBIBYTE, "Of pixels in one worker.")
    max_connections: PositiveInt = _limit(2048, "To one worker. Idle ones make room for new ones.")
    read_timeout: Annotated[_Seconds, Field(ge=0.1)] = _limit(30.0, "Seconds to send a body.")

    api_keys: tuple[_Text, ...] = _access((), "Required on every route with data.", repr=False)
    tls_cert: Path | None = _access(None, "A PEM certificate chain.")
    tls_key: Path | None = _access(None, "Its private key.")
    cors_origins: tuple[_Origin, ...] = _access((), "Sites whose pages may call this server, or *.")
    max_risk: _Share | None = _access(None, "The highest risk that a caller can get.")
    console: bool = _access(True, "A page at / to try the models on.")

    sources: tuple[_Text, ...] = _records((), "What ?source= may label metrics with.")
    decision_log: Path | None = _records(None, "Append every answer to this file.")
    access_log: bool = _records(False, "Log a line for each request.")

    review: Annotated[_Text, BeforeValidator(_as_text)] | None = _review(
        None, "Store cases for people to label here: a file, or postgresql://...", repr=False
    )
    review_keys: tuple[_Text, ...] = _review((), "For reviewers, who see the images.", repr=False)
    audit_share: Annotated[float, Field(ge=0, le=1)] = _review(0.02, "Of all files, to label.")
    keep_days: Annotated[_Seconds, Field(gt=0)] | None = _review(
        None,
        "Then an image goes, unless someone waits for it. The store remembers it. At first: 30.",
    )
    max_review_bytes: Annotated[int, Field(gt=0, lt=2**63)] | None = _review(
        None, "Of images. Labelled ones make room. The store remembers it. At first: 10 GiB."
    )
    lease_time: Annotated[_Seconds, Field(gt=0)] = _review(300.0, "Seconds that a case is held.")

    def __post_init__(self) -> None:
        for each in fields(self):
            value = checked(each.name, getattr(self, each.name), each.type)
            object.__setattr__(self, each.name, value)
        if self.require_models and not self.models:
            raise UsageError(
                "No model is named, and --require-models forbids serving the shipped ones "
                "instead. Pass a bundle folder, or set DEMUR_MODELS."
            )
        if self.tls_key and not self.tls_cert:
            raise UsageError("--tls-key needs its certificate. Pass --tls-cert too.")
        if self.review_keys and not self.review:
            raise UsageError("--review-keys is set, but no store is named. Pass --review too.")
        if set(self.review_keys) & set(self.api_keys):
            raise UsageError("A key is in both --api-keys and --review-keys. Make them differ.")
        if self.api_keys:
            self.require_review_keys("with --api-keys")
        if not is_loopback(self.host):
            self.require_review_keys(f"on {self.host}")

    def require_review_keys(self, where: str) -> None:
        if self.review and not self.review_keys:
            raise UsageError(
                f"Review shows stored images, so {where} it needs keys of its own. Set review_keys "
                "(--review-keys, DEMUR_REVIEW_KEYS)."
            )

    @property
    def threads_per_worker(self) -> int:
        return self.threads or max(1, available_cpus() // self.workers)


def parse_settings(options: Mapping[str, Any]) -> Settings:
    """Build Settings from a command's options, where a list may be text with commas."""
    given = dict(options)
    for name in LISTS:
        if isinstance(text := given.get(name), str):
            given[name] = [*dict.fromkeys(split_names(text))]
    for name in KEYS:
        if name in given and not given[name]:
            raise UsageError(
                f"{name} (--{name.replace('_', '-')}, DEMUR_{name.upper()}) is set but empty, "
                "which would leave the server open. Give it a key, or unset it."
            )
    return Settings(**given)


def keys_in_environment(given: Mapping[str, Any]) -> dict[str, str]:
    """The variables for the keys that `given` leaves unset. To ignore one would open a door."""
    wanted = [name for name in KEYS if not given.get(name)]
    found = {name: os.environ.get(f"DEMUR_{name.upper()}") for name in wanted}
    if not given.get("review"):
        found.pop("review_keys", None)
    return {name: text for name, text in found.items() if text is not None}


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def checked(name: str, value: object, kind: Any) -> Any:
    """Return `value` as a `kind`, or raise a UsageError that names the setting."""
    try:
        # pydantic would take True for 1.
        return TypeAdapter(kind).validate_python(value, strict=isinstance(value, bool))
    except ValidationError as error:
        shown = "what was given" if name in _SECRET else repr(value)
        fix = f"{plain_fault(error.errors()[0]['msg'])}.{_HINTS.get(name, '')}"
        raise UsageError(f"The setting {name} cannot be {shown}. {fix}") from None
