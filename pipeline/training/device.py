import ctypes
import platform

import numpy as np
import torch

from pipeline.config.runtime import RuntimeConfig, allotted_cpus
from pipeline.errors import ConfigError

MAX_DEFAULT_THREADS = 8  # a cap for shared login nodes; the default networks have little work to spread


def select_device(runtime: RuntimeConfig) -> torch.device:
    """Set the CPU threads, and return the device to compute on."""
    torch.set_num_threads(runtime.threads or min(allotted_cpus(), MAX_DEFAULT_THREADS))
    _keep_freed_memory()
    device = named_device(runtime.device)
    if device.type == "cuda":
        torch.set_float32_matmul_precision("high")  # TF32, which convolutions use already
        torch.backends.cudnn.benchmark = True
    return device


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """From pinned memory, a copy to a GPU does not wait for the work that is queued there."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def named_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device, gpus = torch.device(name), torch.cuda.device_count()
    if device.type == "cuda" and (device.index or 0) >= gpus:
        raise ConfigError(f"device is '{name}', but PyTorch sees {gpus} GPUs. Use --device cpu or auto.")
    return device


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the system at once, and every step then pays for the page faults again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 * 2**20)
        libc.mallopt(trim_threshold, 128 * 2**20)
