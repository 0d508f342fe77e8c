"""Choose the device to train on, and copy arrays to it."""

import numpy as np
import torch

from pipeline.config.runtime import RuntimeConfig, allotted_cpus
from pipeline.errors import ConfigError
from pipeline.parallel.allocator import keep_freed_memory

MAX_DEFAULT_THREADS = 8  # a cap for shared login nodes; the default networks have little work to spread


def select_device(runtime: RuntimeConfig) -> torch.device:
    """Set the CPU threads, and return the device to compute on."""
    torch.set_num_threads(runtime.threads or min(allotted_cpus(), MAX_DEFAULT_THREADS))
    keep_freed_memory()
    device = named_device(runtime.device)
    if device.type == "cuda":
        torch.set_float32_matmul_precision("high")  # TF32, which convolutions use already
        torch.backends.cudnn.benchmark = True
    return device


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """An array as a tensor on `device`. It goes through pinned memory, so that the copy does not wait for a GPU."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def named_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device, gpus = torch.device(name), torch.cuda.device_count()
    if device.type == "cuda" and (device.index or 0) >= gpus:
        raise ConfigError(f"device is '{name}', but PyTorch sees {gpus} GPUs. Use --device cpu or auto.")
    return device
