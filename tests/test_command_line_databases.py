"""Run the command line on databases in this process, with a tiny model."""

import json
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

import tabdit
from tabdit._cli.main import main
from tabdit._data.database import read_database

KEYS = {"primary_keys": {"owners": "id"}, "foreign_keys": [["pets", "owner_id", "owners"]]}


@pytest.fixture(autouse=True)
def write_inputs(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    owners = pd.DataFrame({"id": range(1, 31), "age": [30, 40, 50] * 10}, dtype="int32")
    pets = pd.DataFrame({"owner_id": list(range(1, 21)) * 2, "kind": ["cat", "=dog"] * 20})
    Path("tables").mkdir()
    owners.to_parquet("tables/owners.parquet")
    pets.to_csv("tables/pets.csv", sep=";", index=False)
    Path("tables/README.txt").write_text("Two tables.")
    tabdit.write_database({"owners": owners, "pets": pets}, "sqlite:///real.db", **KEYS)


@pytest.fixture
def shorten_fits(tiny_preset, monkeypatch):
    fit = tabdit.RelationalSynthesizer.fit

    def fit_briefly(synthesizer, *arguments, **options):
        return fit(synthesizer.set_params(preset=tiny_preset), *arguments, **options)

    monkeypatch.setattr(tabdit.RelationalSynthesizer, "fit", fit_briefly)


def run_command(text):
    return main(text.split())


@pytest.mark.parametrize("location", ["tables", "real.db", "sqlite:///real.db"])
def test_keys_prints_json(location, capsys):
    assert run_command(f"keys {location}") == 0
    assert json.loads(capsys.readouterr().out) == KEYS


@pytest.mark.slow
@pytest.mark.usefixtures("shorten_fits")
def test_saved_model_writes_formats_of_directory_or_sql_tables(capsys):
    assert run_command("fit tables -o pets.tabdit --quiet --type pets.kind category") == 0
    assert "inferred" in capsys.readouterr().err
    assert run_command("sample pets.tabdit --scale 2 -o out") == 0
    assert run_command("sample pets.tabdit --scale 2 -o out.sqlite") == 0

    assert Path("out/pets.csv").read_text().startswith("owner_id;kind\n")
    assert ";=" not in Path("out/pets.csv").read_text()
    assert pq.read_schema("out/owners.parquet").types == pq.read_schema("tables/owners.parquet").types
    assert len(read_database("out", **KEYS).tables["owners"]) == 60
    assert read_database("out.sqlite").schema == read_database("real.db").schema
    assert run_command("sample pets.tabdit -n 5 -o other") == 1
    assert "Pass --scale" in capsys.readouterr().err


@pytest.mark.usefixtures("shorten_fits")
def test_synthesize_copies_sql_database():
    assert run_command("synthesize sqlite:///real.db -o sqlite:///synthetic.db") == 0
    synthetic = read_database("sqlite:///synthetic.db")
    assert synthetic.schema == read_database("real.db").schema
    assert len(synthetic.tables["owners"]) == 30


@pytest.mark.usefixtures("shorten_fits")
def test_table_names_cannot_leave_output_directory():
    tabdit.write_database({"../owners": pd.read_parquet("tables/owners.parquet")}, "sqlite:///odd.db")
    assert run_command("synthesize odd.db -o out") == 0
    assert [path.name for path in Path("out").iterdir()] == ["%2E.%2Fowners.csv"]


@pytest.mark.slow
def test_report_compares_sql_database_with_directory(capsys):
    Path("few").mkdir()
    Path("few/owners.csv").write_text("id,age\n1,30\n2,40\n")
    Path("few/pets.csv").write_text("owner_id,kind\n1,cat\n7,cat\n")
    assert run_command("report sqlite:///real.db few -o report.html") == 0
    assert capsys.readouterr().out.startswith("The sample has 1 key violation")
    assert "Schema diagram" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("synthesize real.db -o real.db --overwrite", "existing tables are never changed"),
        ("synthesize tables -o tables --overwrite", "would change the input"),
        ("synthesize sqlite:///missing.db -o out", "does not exist"),
        ("synthesize tables -o out --keys tables/README.txt", "not valid JSON"),
        ("synthesize postgresql://user:hunter2@/bank?host={directory} -o out", "Cannot connect"),
    ],
)
def test_invalid_input_is_rejected_before_anything_is_written(command, message, capsys, tmp_path):
    paths = set(tmp_path.rglob("*"))
    assert run_command(command.format(directory=tmp_path)) == 1
    error = capsys.readouterr().err
    assert message in error
    assert "hunter2" not in error
    assert set(tmp_path.rglob("*")) == paths


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("synthesize tables -o out -n 5", "-n applies to a single table"),
        ("synthesize tables/pets.csv -o out --scale 2", "--scale applies to a database"),
        ("synthesize tables/pets.csv -o sqlite:///out.db", "a URL applies to a database"),
        ("keys tables postgresql://user:hunter2@/bank", "user:***@/bank"),
    ],
)
def test_inapplicable_option_exits_with_code_2(command, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        run_command(command)
    assert message in capsys.readouterr().err
