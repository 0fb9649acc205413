"""What the commands for tables and for databases share: progress messages, fitting and saving."""

import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tabdit
from tabdit._cli.paths import check_input_paths, check_output_paths, replace_atomically


def show_progress(options: Namespace, message: str) -> None:
    if not options.quiet:
        print(message, file=sys.stderr, flush=True)


@contextmanager
def _propagate_interrupts() -> Iterator[None]:
    """Raise KeyboardInterrupt even if the block handles it, as `fit` does to keep a partly trained model."""
    is_interrupted = False

    def handle_signal(*_: Any) -> None:
        nonlocal is_interrupted
        is_interrupted = True
        raise KeyboardInterrupt

    previous_handler = signal.signal(signal.SIGINT, handle_signal)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Training was interrupted")
            yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    if is_interrupted:
        raise KeyboardInterrupt


def save_atomically(options: Namespace, save: Callable[[Path], None]) -> None:
    with replace_atomically([options.output]) as (temporary_path,):
        save(temporary_path)
    show_progress(options, f"Wrote {options.output}")


def check_output_file(options: Namespace, inputs: list[Path | None]) -> None:
    check_input_paths(inputs)
    if options.output:
        check_output_paths([options.output], inputs, overwrite=options.overwrite)


def get_estimator_parameters(options: Namespace) -> dict[str, Any]:
    """Return the constructor arguments that all estimators have."""
    if options.no_auto_rules:
        rules = options.rule or None
    else:
        rules = ["auto", *options.rule] if options.rule else "auto"
    return {
        "max_time": options.max_time,
        "min_entities": options.min_entities,
        "column_types": dict(options.type) or None,
        "rules": rules,
        "device": options.device,
        "checkpoint_dir": options.checkpoint_dir,
        "verbose": False if options.quiet else "auto",
        "random_state": options.seed,
    }


def fit_estimator(options: Namespace, estimator: Any, *tables: Any, **arguments: Any) -> None:
    """Fit `estimator`, and show its summary and its rules."""
    show_progress(options, "Fitting")
    with _propagate_interrupts():
        estimator.fit(*tables, **arguments)
    show_progress(options, estimator.summary().to_string(index=False))
    for rule in estimator.rules_:
        show_progress(options, f"Rule: {rule}")


def load_estimator(options: Namespace) -> Any:
    check_input_paths([options.model])
    # Without --seed each run gives a new sample, even if the fit had a seed.
    return tabdit.load(options.model, device=options.device).set_params(random_state=options.seed)
