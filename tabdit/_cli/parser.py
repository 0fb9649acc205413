"""Define and validate the command line's arguments."""

import argparse
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

_EPILOG = """\
examples:
  tabdit synthesize transactions.csv --parent clients.csv --key client_id --output synthetic
  tabdit fit transactions.csv --key client_id --output bank.tabdit
  tabdit sample bank.tabdit -n 1000 --output synthetic
  tabdit report transactions.csv synthetic/child.csv --key client_id --output report.html
  tabdit synthesize tables/ --output synthetic
  tabdit synthesize sqlite:///bank.db --output sqlite:///synthetic.db

exit codes: 0 success, 1 invalid input, 2 invalid arguments, 130 interrupted"""
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_PASSWORD_PATTERN = re.compile(r"(:/+[^:/\s]*:)\S*(?=@)|((?:password|pwd)=)[^&\s]*", re.IGNORECASE)
# By destination, the options that apply to only one kind of input.
_TABLE_OPTIONS = [
    "parent",
    "key",
    "n",
    "length",
    "start",
    "synthetic_parent",
    "holdout",
    "target",
]
_DATABASE_OPTIONS = ["keys", "table_time", "entity_table", "public_table", "scale", "like"]


def hide_passwords(text: str) -> str:
    return _PASSWORD_PATTERN.sub(r"\1\2***", text)


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(hide_passwords(message))


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import PackageNotFoundError, version

        try:
            print(f"tabdit {version('tabdit')}")
        except PackageNotFoundError:
            print("tabdit (not installed)")
        parser.exit()


def _make_number_parser(number_type: type, min_value: int) -> Callable[[str], Any]:
    def parse_number(text: str) -> Any:
        try:
            value = number_type(text)
        except ValueError:
            value = math.nan
        if not min_value <= value < math.inf:
            kind = "an integer" if number_type is int else "a number"
            raise argparse.ArgumentTypeError(f"expected {kind} of at least {min_value}, not {text!r}")
        return value

    return parse_number


def _parse_separator(text: str) -> str:
    separator = _SEPARATOR_NAMES.get(text, text)
    if len(separator) != 1 or separator in '"\r\n':
        raise argparse.ArgumentTypeError(f"expected one character, 'tab' or 'space', not {text!r}")
    return separator


def _parse_encoding(text: str) -> str:
    try:
        "".encode(text)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is unknown; try utf-8, cp1252 or utf-16") from None
    return text


def _parse_path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text).expanduser()


def _parse_location(text: str) -> Path | str:
    """Return a database URL unchanged, and anything else as a path."""
    return text if "://" in text and not text.lower().startswith("file:") else _parse_path(text)


def _parse_file_path(text: str) -> Path:
    if isinstance(_parse_location(text), str):
        raise argparse.ArgumentTypeError("expected a file, not a URL")
    return _parse_path(text)


def _parse_scale(text: str) -> float:
    if not (scale := _make_number_parser(float, 0)(text)):
        raise argparse.ArgumentTypeError("expected a number above 0")
    return scale


def _add_database_arguments(parser: argparse.ArgumentParser, *, is_fit: bool) -> None:
    add = parser.add_argument_group("databases").add_argument
    add(
        "--keys",
        type=_parse_path,
        metavar="JSON",
        help="as `tabdit keys` writes (default: declared or inferred)",
    )
    add(
        "--table-time",
        nargs=2,
        action="append",
        metavar=("TABLE", "COLUMN"),
        help="a table's order; repeatable",
    )
    tables: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "TABLE"}
    add("--entity-table", **tables, help="the tables of the subjects to protect (default: inferred)")
    if is_fit:
        add("--public-table", **tables, help="the reference tables to copy unchanged")


def _add_table_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("tables").add_argument
    columns: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "COLUMN"}
    add("--parent", type=_parse_path, metavar="FILE", help="the table with one row for each entity")
    add("--key", **columns, help="the columns that identify an entity; without them rows are independent")
    add("--parent-key", **columns, help="the parent's names for --key, if they differ")
    add("--time", default="auto", metavar="COLUMN", help="the column that orders each series (default: auto)")
    add("--no-time", dest="time", action="store_const", const=None, default="auto", help="use the row order")
    add(
        "--type",
        nargs=2,
        action="append",
        default=[],
        metavar=("COLUMN", "TYPE"),
        help="override an inferred type, as in '--type zip category'; repeatable",
    )


def _add_fit_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input", type=_parse_location, help="a CSV or Parquet table, a directory of tables, or a database URL"
    )
    _add_table_arguments(parser)
    _add_database_arguments(parser, is_fit=True)
    add = parser.add_argument_group("training").add_argument
    add("--max-time", type=_make_number_parser(float, 0), metavar="SECONDS", help="the time limit of the fit")
    add("--rule", action="append", default=[], help="a constraint, such as 'amount <= limit'; repeatable")
    add("--no-auto-rules", action="store_true", help="discover no constraints, and apply only --rule")
    add(
        "--min-entities",
        type=_make_number_parser(int, 1),
        default=5,
        metavar="N",
        help="the privacy threshold: values that fewer entities have are not sampled (default: 5)",
    )
    add("--checkpoint-dir", type=_parse_path, metavar="DIR", help="where an interrupted fit resumes from")


def _add_sample_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("sampling").add_argument
    add("--length", type=_make_number_parser(int, 1), metavar="ROWS", help="the length of each series")
    add("--start", metavar="TIME", help="the time of each series' first row")
    add("--format", choices=["csv", "parquet"], help="the output format (default: that of the input)")


def _add_command(
    commands: Any, name: str, description: str, output_metavar: str, output_help: str
) -> argparse.ArgumentParser:
    """Add a command with the arguments that all have."""
    parser = commands.add_parser(name, help=description, description=description, allow_abbrev=False)
    add = parser.add_argument
    add(
        "-o",
        "--output",
        type=_parse_location if name in ("synthesize", "sample") else _parse_file_path,
        required=name not in ("report", "keys"),
        metavar=output_metavar,
        help=output_help,
    )
    add("--overwrite", action="store_true", help="replace existing output files")
    add("--seed", type=_make_number_parser(int, 0), help="the random seed")
    add("-q", "--quiet", action="store_true", help="show no progress")
    if name not in ("report", "keys"):
        add("--device", default="auto", help="cpu, cuda or mps (default: a GPU if one is available)")
    add = parser.add_argument_group("CSV input").add_argument
    add("--sep", type=_parse_separator, help="the separator (default: inferred)")
    add("--encoding", type=_parse_encoding, default="utf-8", help="the text encoding (default: utf-8)")
    parser.set_defaults(command_parser=parser)
    return parser


def _build_parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(
        prog="tabdit",
        description="Make synthetic copies of CSV and Parquet tables, and of databases.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    directory_help = "the directory for the tables, which get the input's format; for a database also a URL"
    count_help = "the number of entities, or of independent rows"
    scale_help = "the size of a database, relative to the real one"
    parse_count = _make_number_parser(int, 1)

    synthesize = _add_command(commands, "synthesize", "fit a model and write a sample", "DIR", directory_help)
    synthesize.add_argument("-n", type=parse_count, help=f"{count_help} (default: as many as the input has)")
    synthesize.add_argument("--scale", type=_parse_scale, help=f"{scale_help} (default: 1)")
    _add_fit_arguments(synthesize)
    _add_sample_arguments(synthesize)

    _add_fit_arguments(_add_command(commands, "fit", "fit a model and save it", "MODEL", "the model file"))

    sample = _add_command(commands, "sample", "write a sample of a saved model", "DIR", directory_help)
    sample.add_argument("model", type=_parse_path, help="the model file")
    entities = sample.add_mutually_exclusive_group(required=True)
    entities.add_argument("-n", type=parse_count, help=count_help)
    entities.add_argument("--parent", type=_parse_path, metavar="FILE", help="sample a series for each row")
    entities.add_argument("--scale", type=_parse_scale, help=scale_help)
    sample.add_argument(
        "--like", type=_parse_location, metavar="URL", help="the database whose types and constraints to copy"
    )
    _add_sample_arguments(sample)

    keys = _add_command(commands, "keys", "propose the keys of a database", "JSON", "write them to a file")
    keys.add_argument("input", type=_parse_location, help="a directory of tables, or a database URL")

    report = _add_command(commands, "report", "compare a sample with real data", "HTML", "also write a page")
    report.add_argument("real", type=_parse_location, help="the real table or database")
    report.add_argument("synthetic", type=_parse_location, help="the synthetic table or database")
    _add_table_arguments(report)
    _add_database_arguments(report, is_fit=False)
    add = report.add_argument_group("evaluation").add_argument
    add("--synthetic-parent", type=_parse_path, metavar="FILE", help="the parent table of the sample")
    add(
        "--holdout",
        type=_parse_path,
        metavar="FILE",
        help="real series not used in training, to detect copies",
    )
    add("--target", metavar="COLUMN", help="a column to predict, to measure utility")
    add(
        "--synthesizer",
        type=_parse_path,
        metavar="MODEL",
        help="the model file of the sample, to show its privacy ledger and the protection of each column",
    )
    return parser


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    """Exit with code 2 if the arguments are invalid."""
    options = _build_parser().parse_args(arguments)
    if options.command in ("sample", "keys"):
        return options
    fail = options.command_parser.error
    if options.parent and not options.key:
        fail("--parent needs --key, the column that links the tables")
    if options.parent_key and not options.parent:
        fail("--parent-key needs --parent")
    if options.parent_key and len(options.parent_key) != len(options.key):
        fail("--parent-key needs as many columns as --key")
    if options.command == "report" and options.synthetic_parent and not options.parent:
        fail("--synthetic-parent needs --parent")
    if getattr(options, "length", None) and not options.key and options.time in ("auto", None):
        fail("--length needs --key or --time")
    return options


def check_applicable_options(options: argparse.Namespace, *, has_database: bool) -> None:
    """Exit with code 2 if an option applies only to the other kind of input."""
    fail = options.command_parser.error
    kinds = ["a single table", "a database"]
    for name in _TABLE_OPTIONS if has_database else _DATABASE_OPTIONS:
        if getattr(options, name, None):
            flag = "-n" if name == "n" else f"--{name.replace('_', '-')}"
            fail(f"{flag} applies to {kinds[not has_database]}, but the input is {kinds[has_database]}")
    if has_database and getattr(options, "time", "auto") != "auto":
        fail("--time and --no-time apply to a single table; use --table-time")
    if not has_database and any(
        isinstance(getattr(options, name, None), str) for name in ("output", "synthetic")
    ):
        fail("a URL applies to a database, but the input is a single table")
