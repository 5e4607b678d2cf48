"""One process, or the several that `torchrun` starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import distributed

from demur.runtimes import available_cpus
from demur.runtimes.torchscript import choose_device
from demur.schema.errors import DeviceError
from demur.schema.model_info import Device


@dataclass(frozen=True)
class Worker:
    """This process's device, and its rank among those that train together."""

    device: torch.device
    rank: int = 0
    processes: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader reports, writes files and does what follows the epochs."""
        return self.rank == 0


def find_worker(device: Device) -> Worker:
    chosen = torch.device(choose_device(device))
    if chosen.type == "cuda":
        chosen = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        if chosen.index >= (count := torch.cuda.device_count()):
            raise DeviceError(f"There are more processes than GPUs. Use --nproc-per-node {count}.")
        torch.cuda.set_device(chosen)
        torch.backends.cudnn.benchmark = True
    torch.set_num_threads(min(torch.get_num_threads(), available_cpus()))
    return Worker(chosen, int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))


@contextmanager
def without_denormals() -> Iterator[None]:
    """Sharp softmaxes produce denormal numbers, which make a CPU many times slower."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def one_thread() -> Iterator[None]:
    """For small steps. torch's threads spin as they wait for each other, and beside other busy
    processes two are many times slower than one."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def joined(worker: Worker) -> Iterator[None]:
    if worker.processes == 1:
        yield
        return
    distributed.init_process_group("nccl" if worker.device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


@contextmanager
def torch_for_training() -> Iterator[None]:
    """Turn gradients on, keep the caller's random state, and explain a full GPU."""
    try:
        with torch.enable_grad(), torch.random.fork_rng(devices=[]):
            yield
    except torch.OutOfMemoryError as error:
        raise DeviceError(
            "The GPU ran out of memory. Free it, or choose a smaller --size or --backbone."
        ) from error
