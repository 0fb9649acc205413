import base64
import pickle
import re
from html.parser import HTMLParser
from types import SimpleNamespace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest

from tabdit.metrics import report

MARKUP_LABEL = "<b>kind</b> {0} $\\no$ 種類"
MARKUP_VALUE = '<script>"$\\no$ {x}"'
RARE_VALUE = "Dr Rare's clinic"


class ReportParser(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = set()
        self.links = []
        self.text = ""
        self.feed(html)
        self.figures = [ElementTree.fromstring(base64.b64decode(link.split(",")[1])) for link in self.links]
        self.figure_text = " ".join(text for figure in self.figures for text in figure.itertext())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def inject_special_values(child):
    child = child.assign(kind=child["kind"].replace("rent", MARKUP_VALUE)).rename(
        columns={"kind": MARKUP_LABEL}
    )
    return child.assign(payee=child["payee"].mask(child["client_id"] <= 4, RARE_VALUE))


def make_private_synthesizer():
    summary = pd.DataFrame(
        {"table": "child", "column": [MARKUP_LABEL], "type": "category", "details": MARKUP_VALUE}
    )
    ledger = pd.DataFrame({"release": [MARKUP_VALUE, "weights"], "epsilon": [0.25, 1.5], "delta": [0, 1e-6]})
    return SimpleNamespace(
        summary=lambda: summary,
        min_entities=5,
        _fitted_privacy_arguments={"min_entities": 5},
        privacy_ledger_=ledger,
    )


@pytest.fixture(scope="module")
def corrupted_report(real, other, holdout):
    """Return the report of a sample whose balance is no running sum, and that repeats the rare value."""
    sample = inject_special_values(other.child)
    sample["balance"] += np.random.default_rng(0).integers(-20, 20, len(sample))
    sample.loc[::4, "payee"] = RARE_VALUE
    parents = {"parent": real.parent, "synthetic_parent": other.parent, "target": "rents"}
    original_rc_params = dict(matplotlib.rcParams.copy())
    result = report(
        inject_special_values(real.child),
        sample,
        key="client_id",
        holdout=inject_special_values(holdout.child),
        synthesizer=make_private_synthesizer(),
        random_state=0,
        **parents,
    )
    assert dict(matplotlib.rcParams.copy()) == original_rc_params
    return result


@pytest.mark.slow
def test_scores_are_reported_with_real_baselines(corrupted_report):
    scores = corrupted_report.to_frame()
    assert list(scores.index) == ["detection", "row detection", "novelty", "efficacy"]
    assert scores.at["detection", "score"] < 0.05 < 0.7 < scores.at["detection", "real"]
    assert (scores.loc[["novelty", "efficacy"], ["score", "real"]] > 0.85).all(axis=None)
    assert corrupted_report.verdict.startswith("Low fidelity: the synthetic series are easy to distinguish")
    assert "no sign that training data was copied" in corrupted_report.verdict


def test_discrepancies_name_injected_errors(corrupted_report):
    assert re.search(
        r"- `balance`: changes by exactly `amount` in \d\.\d% of rows, real 100%", str(corrupted_report)
    )
    assert "`payee`" in corrupted_report.clues["about"].tolist()
    assert not corrupted_report.clues["about"].str.contains("date|length|parent").any()
    assert corrupted_report.clues["accuracy"].is_monotonic_decreasing


def test_privacy_section_has_scores_ledger_and_columns(corrupted_report):
    scores = corrupted_report.privacy
    assert list(scores.index) == ["membership", "distance to closest record"]
    assert (scores["score"] + scores["margin"] > 0.95).all()
    assert corrupted_report.suspected_copies.empty
    text = ReportParser(corrupted_report._repr_html_()).text
    assert "Attribute inference was not tested" in text
    assert "ε = 1.75 and δ = 1e-06" in text
    assert f"{MARKUP_VALUE}0.250" in text
    assert re.search(r"weights +1\.50 ", str(corrupted_report))
    assert f"{MARKUP_LABEL}category{MARKUP_VALUE}Differential privacy." in text


def test_other_object_as_synthesizer_raises():
    with pytest.raises(TypeError, match="synthesizer must be a fitted tabdit synthesizer, not str"):
        report(None, None, synthesizer="model.tabdit")


@pytest.mark.slow
def test_suspected_copies_are_the_keys_of_copied_series_and_parents(real, other, holdout):
    copied_series = real.child[real.child["client_id"] <= 15].assign(
        client_id=lambda t: t["client_id"] + 1000
    )
    sample = pd.concat([other.child[other.child["client_id"] > 1015], copied_series])
    copied_parents = real.parent[-20:].assign(client_id=lambda table: table["client_id"] + 1000)
    result = report(
        real.child,
        sample,
        key="client_id",
        parent=real.parent,
        synthetic_parent=pd.concat([other.parent[:-20], copied_parents]),
        holdout=holdout.child,
        random_state=0,
    )
    expected = {*copied_series["client_id"], *copied_parents["client_id"]}
    assert expected <= set(result.suspected_copies)
    assert len(result.suspected_copies) <= len(expected) + 4
    assert result.suspected_copies.name == "client_id"


def test_html_is_self_contained_escaped_and_omits_rare_values(corrupted_report, tmp_path):
    corrupted_report.save(tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    page = ReportParser(html)
    assert corrupted_report._repr_html_().strip() in html
    assert "script" not in page.tags
    assert "<code>balance</code>" in html
    assert "<b>kind" not in html
    assert all(link.startswith("data:image/svg+xml") for link in page.links)
    assert MARKUP_LABEL in page.figure_text
    assert MARKUP_VALUE in page.figure_text
    assert "Rare" not in page.text + page.figure_text
    assert b"Dr Rare" not in pickle.dumps(corrupted_report)
    for title in ["Parent columns", "Pairs", "time deltas", "Autocorrelation", "Transitions", "side by side"]:
        assert title in page.text


@pytest.mark.slow
def test_real_sample_has_no_discrepancies_and_verdict_names_skipped_check(real, other):
    columns = ["client_id", "date", "amount"]
    result = report(
        real.child[columns], other.child[columns], key="client_id", show_real=True, random_state=0
    )
    assert result.clues.empty
    assert re.match(
        "High fidelity: the synthetic series could not be distinguished.*needs `holdout`", result.verdict
    )
    assert "Do not share it" in result._repr_html_()


@pytest.mark.slow
def test_copies_are_the_verdict_headline():
    train, holdout = (pd.DataFrame(np.random.default_rng(seed).normal(size=(100, 2))) for seed in (0, 1))
    sample = train.set_axis(train.index + 500)
    result = report(train, sample, holdout=holdout, target=0, random_state=0)
    assert result.verdict.startswith("About 100% of the synthetic rows copy training data.")
    assert sample.drop(result.suspected_copies).empty
    assert result.privacy["score"].tolist() == pytest.approx([0, 0, 0], abs=0.02)


@pytest.mark.slow
def test_few_rows_cannot_rule_out_copies():
    train, holdout, sample = map(pd.DataFrame, np.random.default_rng(0).normal(size=(3, 20, 2)))
    verdict = report(train, sample, holdout=holdout, random_state=0).verdict
    assert re.search(r"copies in up to \d+% of the rows could go undetected", verdict)


@pytest.mark.slow
def test_detection_margin_matches_binomial_interval():
    rng = np.random.default_rng(0)
    real, synthetic = (pd.DataFrame({"x": rng.normal(mean, size=1000)}) for mean in (0, 2))
    margin = report(real, synthetic, random_state=0).to_frame().at["detection", "margin"]
    assert margin == pytest.approx(2 * 1.96 * np.sqrt(0.84 * 0.16 / 2000), rel=0.35)


@pytest.mark.slow
def test_parent_discrepancy_names_statistic_and_verdict_explains_score():
    rng = np.random.default_rng(0)
    parent = pd.DataFrame({"id": range(80), "size": rng.normal(size=80)})
    real = pd.DataFrame({"id": np.repeat(range(80), 2), "x": np.repeat(parent["size"].to_numpy(), 2)})
    result = report(
        real, real.assign(x=real["x"].to_numpy()[::-1]), key="id", time=None, parent=parent, random_state=0
    )
    assert re.search(r"between a series' [a-z ]+ and its parent's `size` is -?0\.\d+, real 1", str(result))
    accuracy, score = re.search(
        r"detection accuracy is (\d+)%.* detection score of (\d\.\d\d)", result.verdict
    ).groups()
    assert float(score) == pytest.approx(2 - int(accuracy) / 50, abs=0.016)


@pytest.mark.slow
def test_distinct_value_discrepancy_and_missing_baseline_are_described():
    ids, rows = np.divmod(np.arange(15 * 16), 16)
    real, synthetic = (
        pd.DataFrame({"id": ids, "bank": (ids + rows % distinct_count) % 8}).astype({"bank": str})
        for distinct_count in (2, 8)
    )
    real["bank"] = "bank " + real["bank"]
    synthetic["bank"] = "bank " + synthetic["bank"]
    result = report(real, synthetic, key="id", random_state=0)
    assert "- `bank`: 8 distinct values per series, real 2" in str(result)
    assert np.isnan(result.to_frame().at["detection", "real"])
    assert "too few entities" in result._repr_html_()


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_constant_and_empty_columns_with_non_string_labels_are_reported():
    waits = pd.to_timedelta(np.arange(30) % 4, unit="h")
    real = pd.DataFrame({0: np.repeat(np.arange(10), 3), 1: 1.5, ("a", "b"): np.nan, "wait": waits})
    result = report(real, real.assign(wait=pd.NaT), key=0, time=None, random_state=0)
    assert "- `wait`: missing in 100% of rows, real 0%" in str(result)
    assert "too few real entities have a value" in ReportParser(result._repr_html_()).figure_text
