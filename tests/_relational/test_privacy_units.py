import numpy as np
import pandas as pd
import pytest

from tests.databases import fit_untrained

OUTLIER_SIZE = 987_654


def read_header(synthesizer, path):
    synthesizer.save(path)
    content = path.read_bytes()
    return content[8 : 8 + int.from_bytes(content[:8], "little")].decode()


@pytest.mark.parametrize("entity_tables", [pytest.param(None, marks=pytest.mark.slow), ["departments"]])
def test_a_value_of_one_store_is_hidden_although_its_departments_repeat_it(entity_tables, tmp_path):
    rng = np.random.default_rng(0)
    sizes = np.append(rng.choice(np.arange(100_001, 200_000), 29, replace=False), OUTLIER_SIZE)
    stores = pd.DataFrame({"store": range(30), "size": sizes, "chain": ["Big"] * 29 + ["Unique"]})
    departments = stores.loc[stores.index.repeat(20)].reset_index(drop=True).assign(department=range(600))
    sales = departments.loc[departments.index.repeat(2), ["department", "size"]]
    tables = {"stores": stores, "departments": departments, "sales": sales}
    foreign_keys = [("departments", "store", "stores"), ("sales", "department", "departments")]
    primary_keys = {"stores": "store", "departments": "department"}
    synthesizer = fit_untrained(tables, primary_keys, foreign_keys, entity_tables=entity_tables)

    header = read_header(synthesizer, tmp_path / "model")
    assert "Unique" not in header
    assert not [size for size in sizes if f"{size}," in header or f"{size}]" in header]
    for table in synthesizer.sample().values():
        assert table["size"].max() <= np.sort(sizes)[-5]
        assert table["size"].isin(sizes).mean() < 0.1


def test_a_value_below_two_entity_tables_needs_support_in_each():
    rng = np.random.default_rng(0)
    visits = pd.DataFrame({"patient": np.arange(1200) // 10, "doctor": rng.integers(60, size=1200)})
    is_one_doctor = visits["doctor"] == 0
    is_one_patient = visits["patient"] == 0
    visits["note"] = np.select([is_one_doctor, is_one_patient], ["doctor's own", "patient's own"], "usual")
    visits["fee"] = np.select([is_one_doctor, is_one_patient], [9000, -9000], rng.integers(50, 100, 1200))
    tables = {
        "patients": pd.DataFrame({"patient": range(120)}),
        "doctors": pd.DataFrame({"doctor": range(60)}),
        "visits": visits,
    }
    foreign_keys = [("visits", "patient", "patients"), ("visits", "doctor", "doctors")]
    synthesizer = fit_untrained(tables, {"patients": "patient", "doctors": "doctor"}, foreign_keys)

    assert synthesizer.entity_tables_ == ["patients", "doctors"]
    sample = synthesizer.sample()["visits"]
    assert set(sample["note"]) == {"usual", "(other)"}
    assert sample["fee"].between(50, 100).all()
