"""The `RelationalReport` class, and the function that computes one."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any

import pandas as pd

from tabdit._arguments import Seed
from tabdit.metrics._detection import measure_detection
from tabdit.metrics._estimates import make_generator
from tabdit.metrics._inputs import MIN_ENTITY_COUNT, ColumnTypes
from tabdit.metrics._models import require_catboost
from tabdit.metrics._relational.aggregation import aggregate_children, compare_rows, count_children
from tabdit.metrics._relational.diagram import Diagram, lay_out_diagram
from tabdit.metrics._relational.entities import find_entity_paths
from tabdit.metrics._relational.inputs import read_databases, resolve_column_types, resolve_times
from tabdit.metrics._relational.structure import measure_cardinality, measure_integrity
from tabdit.metrics._relational.tables import TablePair, encode_table_pair
from tabdit.metrics._relational.verdict import build_relational_verdict
from tabdit.metrics._report.discrepancies import find_discrepancies, format_discrepancies
from tabdit.metrics._report.privacy import Protection, describe_protection
from tabdit.metrics._report.rendering import render_page
from tabdit.metrics._report.report import Report
from tabdit.metrics._report.verdict import Verdict

if TYPE_CHECKING:
    from tabdit.metrics._report.figures import Section

_LINE_WIDTH = 100
_MAX_DISCREPANCIES = 20


@dataclass(frozen=True, repr=False, eq=False)
class RelationalReport:
    """The result of `relational_report`. It prints as text, and displays as HTML in a notebook.

    It holds scores and figures, but none of the tables.

    Attributes
    ----------
    integrity : DataFrame
        For each primary and foreign key, the ``violations`` in the sample, the fraction of valid rows as
        ``score``, and the ``real_violations``.
    cardinality : DataFrame
        For each foreign key, a ``score`` of 1 minus the Kolmogorov-Smirnov distance between the child counts
        of real and synthetic parent rows. Also their ``mean``, and the fractions of ``childless`` parents
        and of ``null`` keys, each with its real value.
    detection : DataFrame
        For each table with children, the ``accuracy`` of a classifier of its rows with aggregates of their
        children, its 95% ``margin``, and the ``score`` as in `detection_score`.
    clues : DataFrame
        The discrepancies among those rows, as in `Report`.
    tables : dict of Report
        The report of each table that has enough entities, and columns other than keys.
    """

    integrity: pd.DataFrame
    cardinality: pd.DataFrame
    detection: pd.DataFrame
    clues: pd.DataFrame
    tables: dict[str, Report]
    _skipped_tables: dict[str, str]  # the cause, by name
    _protection: Protection | None
    _verdict: Verdict
    _diagram: Diagram
    _sections: "list[Section]"

    @property
    def verdict(self) -> str:
        """A summary of the integrity, cardinality and detection results."""
        return " ".join([self._verdict.headline, *self._verdict.details])

    def to_frame(self) -> pd.DataFrame:
        """Return the scores of each table, from 0 to 1: the lowest of its keys, and both detection scores."""
        scores = {
            "integrity": self.integrity.groupby("table")["score"].min(),
            "cardinality": self.cardinality.groupby("table")["score"].min(),
            "aggregate_detection": self.detection["score"],
            "detection": {
                name: report.to_frame().loc["detection", "score"] for name, report in self.tables.items()
            },
        }
        names = pd.Index([box.table_name for box in self._diagram.boxes], name="table")
        return pd.DataFrame(scores, index=names, dtype=float)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a self-contained HTML file."""
        Path(path).expanduser().write_text(self._render_html(standalone=True), encoding="utf-8")

    def __repr__(self) -> str:
        blocks = [fill(self.verdict, _LINE_WIDTH), self.to_frame().round(2).to_string(na_rep="")]
        if self._diagram.arrows:
            blocks.append(
                "\n".join(["Foreign keys:", *(f"- {arrow.description}" for arrow in self._diagram.arrows)])
            )
        if self._protection:
            blocks.append(self._protection.format_text(_LINE_WIDTH))
        if not self.clues.empty:
            blocks.append(format_discrepancies(self.clues))
        return "\n\n".join(blocks)

    def _repr_html_(self) -> str:
        return self._render_html(standalone=False)

    def _render_html(self, *, standalone: bool) -> str:
        return render_page(
            "relational_report.html.jinja",
            verdict=self._verdict,
            diagram=self._diagram,
            integrity=self.integrity,
            cardinality=self.cardinality,
            detection=self.detection,
            protection=self._protection,
            discrepancies=self.clues,
            sections=self._sections,
            table_reports=self.tables,
            skipped_tables=self._skipped_tables,
            standalone=standalone,
        )


def relational_report(
    real: Any,
    synthetic: Any,
    *,
    primary_keys: Any = None,
    foreign_keys: Any = None,
    entity_tables: Sequence[str] | None = None,
    time: Mapping[str, Hashable] | None = None,
    column_types: ColumnTypes = None,
    synthesizer: Any = None,
    table_reports: bool = True,
    random_state: Seed = None,
) -> RelationalReport:
    """Evaluate a synthetic database: its integrity, its cardinality, and its fidelity across and in tables.

    Parameters
    ----------
    real, synthetic : dict of DataFrame, directory or URL
        Databases with the same tables and columns.
    primary_keys, foreign_keys : optional
        As for `RelationalSynthesizer.fit`. By default, the keys that the URL `real` declares.
    entity_tables : list of str, optional
        The tables whose rows are the subjects. The default is that of `RelationalSynthesizer`.
    time : dict, optional
        By table name, the column that orders an entity's rows, or None. The default infers it.
    column_types : dict, optional
        Types by column name or by ``(table, column)``, in place of the inferred ones.
    synthesizer : RelationalSynthesizer, optional
        The fitted synthesizer that drew the sample. The report then shows its privacy ledger, if it has
        one, and the protection of each column.
    table_reports : bool, default=True
        Whether to compute each table's own `report`, which takes most of the time.
    random_state : int, RandomState, Generator or None, default=None
        The seed.

    Returns
    -------
    RelationalReport
    """
    require_catboost("relational_report")
    from tabdit.metrics._report.figures import render_cardinality_section

    protection = describe_protection(synthesizer)
    rng = make_generator(random_state)
    real, synthetic = read_databases(real, synthetic, primary_keys, foreign_keys)
    schema = real.schema
    entity_paths = find_entity_paths(real, entity_tables)
    times = resolve_times(time, real)
    table_types = resolve_column_types(column_types, real)
    with warnings.catch_warnings():
        # They describe what a sample of the table would lack, and no sample is drawn.
        warnings.filterwarnings("ignore", r"(Column .* of t|T)able ")
        pairs = {
            name: encode_table_pair(real, synthetic, name, entity_paths[name], times[name], table_types[name])
            for name in schema.table_names
        }
        skipped_tables = {name: cause for name in pairs if (cause := _explain_omission(pairs[name]))}
        reports = {
            name: pair.compute_report(rng)
            for name, pair in pairs.items()
            if table_reports and name not in skipped_tables
        }
    detections = {
        name: measure_detection(aggregate_children(real, synthetic, pairs, name), rng)
        for name, pair in pairs.items()
        if pair.has_enough_entities and schema.get_referencing_keys(name)
    }
    discrepancies = {name: find_discrepancies(detection) for name, detection in detections.items()}
    integrity = measure_integrity(real, synthetic)
    cardinality = measure_cardinality(real, synthetic)
    child_counts = [
        compare_rows(pairs[key.parent], [count_children(real, synthetic, key)])
        for key in schema.foreign_keys
        if key.parent in detections
    ]
    return RelationalReport(
        integrity,
        cardinality,
        pd.DataFrame(
            [(*detection.accuracy, detection.score.value) for detection in detections.values()],
            index=pd.Index(detections, name="table"),
            columns=["accuracy", "margin", "score"],
        ),
        _merge_discrepancies(list(discrepancies.values())),
        reports,
        skipped_tables if table_reports else {},
        protection,
        build_relational_verdict(integrity, cardinality, detections, discrepancies, reports),
        lay_out_diagram(real, synthetic),
        [render_cardinality_section(child_counts)] if child_counts else [],
    )


def _explain_omission(pair: TablePair) -> str | None:
    """Return why the table can have no report, or None."""
    if not pair.has_enough_entities:
        return f"the real or the synthetic table has rows of fewer than {MIN_ENTITY_COUNT} entities"
    return None if pair.columns else "it has only keys and identifiers"


def _merge_discrepancies(frames: list[pd.DataFrame]) -> pd.DataFrame:
    frames = [frame for frame in frames if not frame.empty]
    if not frames:
        return pd.DataFrame(columns=["about", "finding", "accuracy"])
    merged = pd.concat(frames).sort_values("accuracy", ascending=False, kind="stable", ignore_index=True)
    return merged.head(_MAX_DISCREPANCIES)
