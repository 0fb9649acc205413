"""The commands for one or two tables. Each checks its paths and reads its tables before it imports torch."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

import tabdit
from tabdit._cli.paths import check_input_paths, check_output_paths, replace_atomically
from tabdit._cli.steps import (
    check_output_file,
    fit_estimator,
    get_estimator_parameters,
    load_estimator,
    save_atomically,
    show_progress,
)
from tabdit._cli.table_files import choose_output_format, open_input, write_table
from tabdit._data.chunks import open_table
from tabdit._data.csv_reader import CsvTable
from tabdit._data.inputs import normalize_table
from tabdit._data.table_arguments import FileFormat, ParquetFormat
from tabdit._data.table_names import DEFAULT_CHILD_NAME, DEFAULT_PARENT_NAME
from tabdit._messages import format_count

if TYPE_CHECKING:
    from tabdit import TabDiTSynthesizer


def _open_inputs(options: Namespace, paths: Mapping[str, Path | None]) -> dict[str, Any]:
    """Return the tables that have a path, by name."""
    check_input_paths(list(paths.values()))
    tables = {}
    for name, path in paths.items():
        if path:
            show_progress(options, f"Reading {path}")
            tables[name] = open_input(path, name, options.sep, options.encoding)
    return tables


def _get_key(options: Namespace) -> Any:
    if options.parent_key:
        return {DEFAULT_CHILD_NAME: options.key, DEFAULT_PARENT_NAME: options.parent_key}
    return options.key


def _get_training_paths(options: Namespace) -> dict[str, Path | None]:
    return {DEFAULT_CHILD_NAME: options.input, DEFAULT_PARENT_NAME: options.parent}


def _resolve_output_paths(
    options: Namespace, input_formats: Mapping[str, FileFormat | None], inputs: list[Path | None]
) -> dict[str, Path]:
    """Return the checked path of each table, by name."""
    paths = {
        name: options.output / (name + choose_output_format(input_format, options.format).suffix)
        for name, input_format in input_formats.items()
    }
    check_output_paths(paths.values(), inputs, overwrite=options.overwrite)
    return paths


def _fit_synthesizer(options: Namespace, tables: Mapping[str, Any]) -> "TabDiTSynthesizer":
    synthesizer = tabdit.TabDiTSynthesizer(**get_estimator_parameters(options))
    fit_estimator(options, synthesizer, *tables.values(), key=_get_key(options), time=options.time)
    return synthesizer


def _count_entities(options: Namespace, tables: Mapping[str, Any], synthesizer: "TabDiTSynthesizer") -> int:
    """Return the number of entities in the training tables."""
    if not options.key and synthesizer.time_ is not None:
        return 1
    name = DEFAULT_PARENT_NAME if options.parent else DEFAULT_CHILD_NAME
    table = tables[name]
    source = open_table(table.texts if isinstance(table, CsvTable) else table, name)
    if not options.key:
        return source.shape[0]
    labels = options.parent_key or options.key
    keys = [normalize_table(chunk, name, labels)[labels].drop_duplicates() for chunk in source.iter_chunks()]
    return len(pd.concat(keys).drop_duplicates())


def _sample_batches(
    options: Namespace, synthesizer: "TabDiTSynthesizer", entities: Any
) -> Iterator[pd.DataFrame]:
    """Yield the child table in at least one batch."""
    arguments = {"length": options.length, "start": options.start, "random_state": options.seed}
    row_count = 0
    for batch in synthesizer.sample_batches(entities, **arguments):
        if row_count:
            show_progress(options, f"Sampled {format_count(row_count + len(batch), 'row')}")
        row_count += len(batch)
        yield batch
    if not row_count:
        yield synthesizer.sample(0)


def _write_sample(
    options: Namespace, synthesizer: "TabDiTSynthesizer", entities: Any, paths: Mapping[str, Path]
) -> None:
    """Write the series of `entities`, a count or parent rows, and new parents if `paths` has an entry."""
    show_progress(options, "Sampling")
    batches: dict[str, Any] = {}
    if DEFAULT_PARENT_NAME in paths:
        entities = synthesizer.sample_parents(entities, random_state=options.seed)
        batches[DEFAULT_PARENT_NAME] = [entities]
    batches[DEFAULT_CHILD_NAME] = _sample_batches(options, synthesizer, entities)
    row_counts = {}
    with replace_atomically(list(paths.values())) as temporary_paths:
        for name, temporary_path in zip(paths, temporary_paths, strict=True):
            file_format = choose_output_format(
                synthesizer._input_format.file_formats.get(name), options.format
            )
            row_counts[name] = write_table(batches[name], temporary_path, file_format)
    for name, path in paths.items():
        show_progress(options, f"Wrote {format_count(row_counts[name], 'row')} to {path}")


def run_synthesize(options: Namespace) -> None:
    input_paths = _get_training_paths(options)
    tables = _open_inputs(options, input_paths)
    input_formats = {
        name: table.file_format if isinstance(table, CsvTable) else ParquetFormat()
        for name, table in tables.items()
    }
    output_paths = _resolve_output_paths(options, input_formats, list(input_paths.values()))
    synthesizer = _fit_synthesizer(options, tables)
    _write_sample(
        options, synthesizer, options.n or _count_entities(options, tables, synthesizer), output_paths
    )


def run_fit(options: Namespace) -> None:
    input_paths = _get_training_paths(options)
    check_output_file(options, list(input_paths.values()))
    save_atomically(options, _fit_synthesizer(options, _open_inputs(options, input_paths)).save)


def run_sample(options: Namespace) -> None:
    check_input_paths([options.model])
    parent = _open_inputs(options, {DEFAULT_PARENT_NAME: options.parent}).get(DEFAULT_PARENT_NAME)
    synthesizer = load_estimator(options)
    if not isinstance(synthesizer, tabdit.TabDiTSynthesizer):
        hint = (
            "Pass --scale instead."
            if hasattr(synthesizer, "_database_schema")
            else "Open it in Python with tabdit.load."
        )
        raise ValueError(
            f"{options.model} holds a {type(synthesizer).__name__}, which takes no -n or --parent. {hint}"
        )
    has_new_parents = synthesizer.has_parent_ and parent is None
    names = [DEFAULT_CHILD_NAME, DEFAULT_PARENT_NAME] if has_new_parents else [DEFAULT_CHILD_NAME]
    input_formats = {name: synthesizer._input_format.file_formats.get(name) for name in names}
    output_paths = _resolve_output_paths(options, input_formats, [options.model, options.parent])
    _write_sample(options, synthesizer, options.n or parent, output_paths)


def run_report(options: Namespace) -> None:
    names = ["real", "synthetic", "parent", "synthetic_parent", "holdout"]
    input_paths = {name: getattr(options, name) for name in names}
    check_output_file(options, [*input_paths.values(), options.synthesizer])
    tables = _open_inputs(options, input_paths)
    show_progress(options, "Comparing")
    report = tabdit.metrics.report(
        **tables,
        key=_get_key(options),
        time=options.time,
        target=options.target,
        synthesizer=options.synthesizer and tabdit.load(options.synthesizer, device="cpu"),
        column_types=dict(options.type) or None,
        random_state=options.seed,
    )
    if options.output:
        save_atomically(options, report.save)
    print(report)


COMMANDS = {"synthesize": run_synthesize, "fit": run_fit, "sample": run_sample, "report": run_report}
