"""The commands for a database: a directory of tables, a SQLite file or a URL."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

import tabdit
from tabdit._cli.database_files import (
    DirectoryOutput,
    Location,
    SqlOutput,
    format_keys,
    is_database,
    open_database,
    open_output,
    read_keys,
)
from tabdit._cli.paths import check_input_paths
from tabdit._cli.steps import (
    check_output_file,
    fit_estimator,
    get_estimator_parameters,
    load_estimator,
    save_atomically,
    show_progress,
)
from tabdit._data.database_sources import DatabaseSource, resolve_sql_database
from tabdit._messages import format_count


def has_database_input(options: Namespace) -> bool:
    if options.command == "keys":
        return True
    if options.command == "sample":
        return options.scale is not None
    location = options.real if options.command == "report" else options.input
    check_input_paths(_select_paths(location))
    return is_database(location) or bool(options.keys and location.is_dir())


def _select_paths(*locations: Location | None) -> list[Path | None]:
    return [location for location in locations if isinstance(location, Path)]


def _read_input(options: Namespace, location: Location) -> DatabaseSource:
    show_progress(options, "Reading the database")
    return open_database(options, location)


def _resolve_keys(options: Namespace, source: DatabaseSource) -> dict[str, Any]:
    """Return the keys of --keys, or else those that `source` declares, or else inferred ones."""
    if options.keys:
        return read_keys(options.keys)
    keys = tabdit.infer_keys(source)
    if not source.foreign_keys:
        warnings.warn(
            f"The input declares no foreign keys, so these are inferred: {format_keys(keys)} Check them. "
            "To change them, edit the output of `tabdit keys INPUT` and pass it as --keys.",
            stacklevel=1,
        )
    return keys


def _get_column_types(options: Namespace, tables: Mapping[str, pd.DataFrame]) -> dict[Any, str] | None:
    """Return the entries of --type, in which TABLE.COLUMN names the column of one table."""
    qualified_labels = {f"{name}.{label}": (name, label) for name, frame in tables.items() for label in frame}
    return {qualified_labels.get(text, text): column_type for text, column_type in options.type} or None


def _get_times(options: Namespace) -> dict[str, str] | None:
    return dict(options.table_time) if options.table_time else None


def _fit_synthesizer(options: Namespace, source: DatabaseSource) -> Any:
    keys = _resolve_keys(options, source)
    parameters = get_estimator_parameters(options)
    parameters["column_types"] = _get_column_types(options, source.tables)
    synthesizer = tabdit.RelationalSynthesizer(
        **parameters,
        entity_tables=options.entity_table,
        public_tables=options.public_table,
    )
    fit_estimator(options, synthesizer, source, **keys, time=_get_times(options))
    return synthesizer


def _write_sample(options: Namespace, synthesizer: Any, output: DirectoryOutput | SqlOutput) -> None:
    show_progress(options, "Sampling")
    tables = synthesizer.sample(options.scale or 1.0, random_state=options.seed)
    output.write_tables(tables, synthesizer._database_schema)
    for name, table in tables.items():
        show_progress(options, f"Wrote {format_count(len(table), 'row')} of {name!r} to {output.description}")


def run_synthesize(options: Namespace) -> None:
    source = _read_input(options, options.input)
    input_formats = {name: source.file_formats.get(name) for name in source.tables}
    output = open_output(options, input_formats, _select_paths(options.input, options.keys), options.input)
    _write_sample(options, _fit_synthesizer(options, source), output)


def run_fit(options: Namespace) -> None:
    check_output_file(options, _select_paths(options.input, options.keys))
    save_atomically(options, _fit_synthesizer(options, _read_input(options, options.input)).save)


def run_sample(options: Namespace) -> None:
    if options.like and resolve_sql_database(options.like) is None:
        raise ValueError(f"--like must be a database URL or a SQLite file, not {options.like}.")
    synthesizer = load_estimator(options)
    if not isinstance(synthesizer, tabdit.RelationalSynthesizer):
        raise ValueError(f"{options.model} is not the model of a database. Pass -n in place of --scale.")
    schema = synthesizer._database_schema
    input_formats = {name: schema.file_formats.get(name) for name in schema.table_names}
    _write_sample(options, synthesizer, open_output(options, input_formats, [options.model], options.like))


def run_report(options: Namespace) -> None:
    check_output_file(
        options, _select_paths(options.real, options.synthetic, options.keys, options.synthesizer)
    )
    real = _read_input(options, options.real)
    synthetic = open_database(options, options.synthetic, real.tables)
    keys = _resolve_keys(options, real)
    show_progress(options, "Comparing")
    report = tabdit.metrics.relational_report(
        real,
        synthetic,
        **keys,
        entity_tables=options.entity_table,
        time=_get_times(options),
        column_types=_get_column_types(options, real.tables),
        synthesizer=options.synthesizer and tabdit.load(options.synthesizer, device="cpu"),
        random_state=options.seed,
    )
    if options.output:
        save_atomically(options, report.save)
    print(report)


def run_keys(options: Namespace) -> None:
    check_output_file(options, _select_paths(options.input))
    text = format_keys(tabdit.infer_keys(_read_input(options, options.input)))

    def write_keys(path: Path) -> None:
        path.write_text(text, encoding="utf-8")

    if options.output:
        save_atomically(options, write_keys)
    else:
        sys.stdout.write(text)


COMMANDS = {
    "synthesize": run_synthesize,
    "fit": run_fit,
    "sample": run_sample,
    "report": run_report,
    "keys": run_keys,
}
