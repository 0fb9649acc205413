"""Run the command line in this process, with a tiny model."""

import gzip
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tabdit
from tabdit import TabDiTSynthesizer
from tabdit._cli import commands
from tabdit._cli.main import main

GERMAN_FORMAT = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y"}


@pytest.fixture(autouse=True)
def shorten_fits(tiny_preset, monkeypatch, tmp_path):
    fit = TabDiTSynthesizer.fit

    def fit_briefly(synthesizer, *arguments, **options):
        return fit(synthesizer.set_params(preset=tiny_preset), *arguments, **options)

    monkeypatch.setattr(TabDiTSynthesizer, "fit", fit_briefly)
    monkeypatch.chdir(tmp_path)
    rows = [f"0{row % 3}100,{row}.50,{'NA' if row % 2 else row},=A{row % 2}\n" for row in range(60)]
    Path("table.csv").write_text("zip,price,count,note\n" + "".join(rows))


@pytest.fixture
def forbid_fit(monkeypatch):
    monkeypatch.setattr(TabDiTSynthesizer, "fit", lambda *_, **__: pytest.fail("The fit started."))


def run_command(text):
    return main(text.split())


def test_synthesize_keeps_formats_of_csv_child_and_parquet_parent(bank_tables, capsys):
    child, parent = bank_tables
    child.to_csv("transactions.csv.gz", index=False, **GERMAN_FORMAT)
    parent = parent.rename(columns={"client_id": "id"}).astype({"id": "int32"})
    pq.write_table(pa.Table.from_pandas(parent).replace_schema_metadata(), "clients.parquet")

    arguments = "transactions.csv.gz --parent clients.parquet --key client_id --parent-key id"
    assert run_command(f"synthesize {arguments} --output out --seed 0") == 0

    sample = pd.read_csv("out/child.csv.gz", parse_dates=["date"], **GERMAN_FORMAT)
    parents = pq.read_table("out/parent.parquet")
    assert list(sample) == list(child)
    assert [dtype.kind for dtype in sample.dtypes] == [dtype.kind for dtype in child.dtypes]
    assert parents.schema == pq.read_schema("clients.parquet")
    assert len(parents) == len(parent)
    assert set(sample["client_id"]) <= set(parents["id"].to_pylist())
    output = capsys.readouterr()
    assert not output.out
    assert f"Wrote {len(sample):,} rows to out/child.csv.gz" in output.err


def test_fit_and_sample_equal_synthesize_and_keep_text_formats():
    assert run_command("synthesize table.csv -o direct --seed 1") == 0
    assert run_command("fit table.csv -o models/table.tabdit --seed 1") == 0
    assert run_command("sample models/table.tabdit -o saved -n 60 --seed 1") == 0

    assert Path("saved/child.csv").read_text() == Path("direct/child.csv").read_text()
    sample = pd.read_csv("saved/child.csv", dtype=str, keep_default_na=False)
    assert set(sample["zip"]) == {"00100", "01100", "02100"}
    assert sample["price"].str.fullmatch(r"\d+\.\d0").all()
    assert sample["count"].str.fullmatch(r"\d+|NA").all()
    assert set(sample["note"]) == {"'=A0", "'=A1"}
    assert tabdit.load("models/table.tabdit").sample(5)["price"].dtype == float


def test_composite_key_with_separator_and_encoding():
    rows = [
        f"{store}:Köln{department}:{week}\n" for store in range(6) for department in "AB" for week in range(5)
    ]
    Path("sales.dat").write_text("store:department:größe\n" + "".join(rows), encoding="cp1252")

    arguments = "--key store department --sep : --encoding cp1252 --length 3"
    assert run_command(f"synthesize sales.dat {arguments} -o out") == 0

    sample = pd.read_csv("out/child.dat", sep=":", encoding="cp1252")
    assert list(sample) == ["store", "department", "größe"]
    assert sample.groupby(["store", "department"]).size().tolist() == [3] * 12


@pytest.mark.slow
def test_sample_for_given_parents(fitted_synthesizer, bank_tables):
    parents = bank_tables[1].head(4)
    parents.to_csv("clients.csv", index=False)
    fitted_synthesizer.save("bank.tabdit")

    assert run_command("sample bank.tabdit --parent clients.csv --seed 3 --format parquet -o out") == 0

    assert [path.name for path in Path("out").iterdir()] == ["child.parquet"]
    expected = fitted_synthesizer.sample(parents, random_state=3)
    pd.testing.assert_frame_equal(pd.read_parquet("out/child.parquet"), expected)


@pytest.mark.slow
def test_report_prints_discrepancy_and_writes_page(capsys):
    pytest.importorskip("catboost")
    real = pd.DataFrame({"height": [150.5, 160.5, 170.5] * 30})
    real.to_csv("real.csv", index=False)
    (real + 50).to_parquet("synthetic.parquet")

    assert run_command("report real.csv synthetic.parquet -o report.html --seed 0") == 0

    assert "typically 210, real 160" in capsys.readouterr().out
    assert "typically 210, real 160" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.usefixtures("forbid_fit")
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("synthesize absent.csv -o out", "absent.csv does not exist"),
        ("synthesize table.csv -o .", "pass --overwrite"),
        ("synthesize child.csv -o . --overwrite", "would change the input"),
        ("fit table.csv -o link.tabdit --overwrite", "would change the input"),
        ("fit directory -o directory/model.tabdit", "would change the input"),
        ("fit table.csv -o directory --overwrite", "not a regular file"),
        ("synthesize table.csv -o child.csv/out", "is not a directory"),
        ("synthesize binary.csv -o out", "--encoding"),
        ("sample table.csv -n 1 -o out", "not a tabdit model"),
    ],
)
def test_invalid_path_exits_with_one_line_before_training(command, message, capsys):
    Path("child.csv").write_text("a\n1\n")
    Path("binary.csv").write_bytes(gzip.compress(b"a\n1\n"))
    Path("link.tabdit").symlink_to("table.csv")
    Path("directory").mkdir()

    assert run_command(f"{command} --quiet") == 1

    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert Path("child.csv").read_text() == "a\n1\n"
    assert not Path("out").exists()


def test_unknown_key_exits_with_suggestion(capsys):
    assert run_command("fit table.csv --key zipp -o model -q") == 1
    assert capsys.readouterr().err.endswith("has no key column 'zipp'. Did you mean 'zip'?\n")


@pytest.mark.parametrize("arguments", ["", "-o out -n 0", "-o out --parent p.csv", "-o out --encoding utf-9"])
def test_invalid_arguments_exit_with_2(arguments):
    with pytest.raises(SystemExit) as raised:
        run_command(f"synthesize table.csv {arguments}")
    assert raised.value.code == 2


@pytest.mark.slow
def test_interrupted_write_keeps_existing_output(fitted_synthesizer, monkeypatch):
    def write_and_interrupt(batches, path, file_format):
        path.write_text("partial")
        raise KeyboardInterrupt

    fitted_synthesizer.save("bank.tabdit")
    Path("out").mkdir()
    Path("out/child.csv").write_text("previous")
    with monkeypatch.context() as patch:
        patch.setattr(commands, "write_table", write_and_interrupt)
        assert run_command("sample bank.tabdit -n 3 -o out --overwrite") == 130
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {"child.csv": "previous"}

    assert run_command("sample bank.tabdit -n 3 -o out --overwrite") == 0
    assert len(pd.read_csv("out/parent.csv")) == 3


def test_interrupt_that_fit_handles_still_exits_with_130(monkeypatch):
    def fit_until_interrupt(*_, **__):
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(TabDiTSynthesizer, "fit", fit_until_interrupt)
    assert run_command("fit table.csv -o model") == 130
    assert not Path("model").exists()


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "tabdit", "synthesize", "--help"]
    result = subprocess.run(
        command, capture_output=True, text=True, check=True, cwd=Path(tabdit.__path__[0]).parent
    )
    modules = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "--max-time" in result.stdout
    assert "argparse" in modules
    assert not modules & {"torch", "pandas", "numpy"}
