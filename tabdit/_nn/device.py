"""Device selection and capability checks."""

import os

import torch


def choose_device(name: str | torch.device) -> torch.device:
    """Return the device for `name`. Under torchrun, "cuda" is the GPU of the process's local rank.

    MPS has no distributed backend, so under torchrun "auto" selects the CPU instead.
    """
    device = _resolve_device(name)
    if not torch.distributed.is_torchelastic_launched():
        return device
    if name == "auto" and device.type == "mps":
        return torch.device("cpu")
    if device == torch.device("cuda"):
        return torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    return device


def _resolve_device(name: str | torch.device) -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        if accelerator is not None and accelerator.type in ("cuda", "mps"):
            return accelerator
        return torch.device("cpu")
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'mps', not {name!r}.") from error
    if device.type != "cpu" and (accelerator is None or accelerator.type != device.type):
        raise ValueError(f"device={name!r} is not available on this machine. Use device='auto' or 'cpu'.")
    return device


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether bfloat16 is native. Emulation is many times slower than float32."""
    if device.type == "cpu":
        capabilities = torch.cpu.get_capabilities()
        return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def is_out_of_memory(error: RuntimeError) -> bool:
    # MPS raises a plain RuntimeError.
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)
