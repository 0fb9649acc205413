"""One progress bar for a whole fit, in a notebook or a terminal."""

import sys
import warnings
from typing import Any


def _should_show_bar(verbose: bool | str) -> bool:
    # `sys.stderr` is None under pythonw, and may be closed or replaced by an object that only writes.
    stream = sys.stderr
    if not hasattr(stream, "write") or getattr(stream, "closed", False):
        return False
    if verbose != "auto":
        return bool(verbose)
    return "ipykernel" in sys.modules or (hasattr(stream, "isatty") and stream.isatty())


def make_progress_bar(verbose: bool | str) -> Any:
    """Return a tqdm bar from 0 to 1. With verbose="auto", it is shown only in a notebook or a TTY."""
    with warnings.catch_warnings():
        # Without ipywidgets a notebook gets the text bar, which needs no warning.
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm

    is_shown = _should_show_bar(verbose)
    bar_format = "{desc:<20} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    return tqdm(
        total=1.0, disable=not is_shown, bar_format=bar_format, mininterval=0.5, miniters=0, smoothing=0.1
    )
