"""Isolate tabdit from the caller's torch settings."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


class _Float32Default:
    """The default dtype is process-wide, so the last thread to exit restores the caller's."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entry_count = 0
        self._caller_dtype = torch.float32

    def __enter__(self) -> None:
        with self._lock:
            self._entry_count += 1
            if torch.get_default_dtype() != torch.float32:
                self._caller_dtype = torch.get_default_dtype()
                torch.set_default_dtype(torch.float32)

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if not self._entry_count and self._caller_dtype != torch.float32:
                torch.set_default_dtype(self._caller_dtype)
                self._caller_dtype = torch.float32


_FLOAT32_DEFAULT = _Float32Default()


@contextmanager
def use_torch_defaults() -> Iterator[None]:
    """Enable gradients, disable autocast, and make float32 and the CPU the defaults for new tensors."""
    with _FLOAT32_DEFAULT, torch.inference_mode(False), torch.enable_grad(), ExitStack() as stack:
        for device_type in ("cpu", "cuda", "mps"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        # A device context slows every torch call, so enter one only if necessary.
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        yield
