"""Run a command, and turn its exceptions and warnings into messages and exit codes."""

import re
import shlex
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from tabdit._cli.parser import check_applicable_options, hide_passwords, parse_arguments

_EXIT_INVALID_INPUT = 1
_EXIT_INTERRUPTED = 130
# The library's messages name its parameters, for which the command line has options.
_COLUMN_TYPE_PATTERN = re.compile(r"column_types=\{'([^']*)': '(\w+)'\}")
_PARAMETER_PATTERN = re.compile(r"\b(key|time|length|min_entities|max_time|sep)=(?!None)(?:'([^']*)'|(\d*))")


def _format_message(message: object) -> str:
    """Return `message` on one line, with options in place of parameters."""

    def format_option(match: re.Match[str]) -> str:
        value = match[2] or match[3]
        return f"--{match[1].replace('_', '-')}{' ' + shlex.quote(value) if value else ''}"

    text = re.sub(r"\s*\n\s*", " ", hide_passwords(str(message)).strip())
    text = re.sub(r"^\[Errno \d+\] ", "", text)
    text = _COLUMN_TYPE_PATTERN.sub(lambda match: f"--type {shlex.join(match.groups())}", text)
    return _PARAMETER_PATTERN.sub(format_option, text)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"tabdit: warning: {_format_message(message)}", file=sys.stderr)


def _run_command(options: Namespace) -> None:
    from tabdit._cli import commands, database_commands

    has_database = database_commands.has_database_input(options)
    check_applicable_options(options, has_database=has_database)
    (database_commands if has_database else commands).COMMANDS[options.command](options)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, by default those of the process, and return the exit code."""
    options = parse_arguments(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _run_command(options)
    except KeyboardInterrupt:
        print("tabdit: interrupted", file=sys.stderr)
        return _EXIT_INTERRUPTED
    except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
        print(f"tabdit: error: {_format_message(error) or type(error).__name__}", file=sys.stderr)
        return _EXIT_INVALID_INPUT
    return 0
