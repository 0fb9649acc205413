"""A column that holds values of a key or an identifier is protected, and refers to sampled rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabdit import TabDiTSynthesizer
from tabdit._data import subsampling
from tabdit._decoding.tables import decode_child_table, decode_parent_table
from tabdit._encoding.parents import encode_parents, generate_entities
from tests._codecs.round_trips import infer_stored_schema

KEY_FORMATS = {
    "from zero": lambda rng, count: np.arange(count),
    "from 1001": lambda rng, count: np.arange(count) + 1001,
    "sparse": lambda rng, count: rng.choice(np.arange(10_000, 90_000), count, replace=False),
    "text": lambda rng, count: np.array([f"C{index:05}" for index in range(count)], object),
}


def decode_tables(child, parent):
    """Return the tables that a model would sample if it drew the training cells."""
    schema, encoded = infer_stored_schema(child, parent)
    parents = decode_parent_table(schema, encoded.parents, 0)
    return decode_child_table(
        schema, encode_parents(schema, parents), encoded.lengths, encoded.cells, 0
    ), parents


def make_tables(keys, rng, label="payee"):
    entity_indices = np.repeat(np.arange(len(keys)), 8)
    others = (entity_indices + rng.integers(1, len(keys), len(entity_indices))) % len(keys)
    child = pd.DataFrame(
        {
            "id": keys[entity_indices],
            label: keys[others],
            "quantity": rng.integers(1, 10, len(entity_indices)),
        }
    )
    return child, pd.DataFrame({"id": keys, "age": rng.integers(18, 80, len(keys))})


def make_employees(count):
    rng = np.random.default_rng(0)
    managers = [None] + [1001 + rng.integers(index // 8 + 1) for index in range(1, count)]
    return pd.DataFrame({"employee": np.arange(count) + 1001, "manager": pd.array(managers, "Int64")})


@pytest.mark.slow
@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    key_format=st.sampled_from(sorted(KEY_FORMATS)),
    label=st.sampled_from(["payee", "x"]),
    count=st.integers(40, 300),
    seed=st.integers(0, 1000),
)
def test_child_refers_to_other_sampled_keys(key_format, label, count, seed):
    rng = np.random.default_rng(seed)
    child, parent = make_tables(KEY_FORMATS[key_format](rng, count), rng, label)
    sample, parents = decode_tables(child, parent)
    assert sample[label].isin(parents.id).all()
    assert not sample[label].isin(parent.id).any()
    assert (sample[label] != sample.id).all()
    assert sample[label].dtype == child[label].dtype
    assert sample.quantity.equals(child.quantity)
    assert parents.age.equals(parent.age)


@pytest.mark.parametrize("key_format", sorted(KEY_FORMATS))
def test_parent_refers_to_sampled_keys_with_the_same_concentration(key_format):
    rng = np.random.default_rng(0)
    child, parent = make_tables(KEY_FORMATS[key_format](rng, 400), rng)
    parent["referrer"] = (
        parent.id.sample(20, random_state=0).sample(400, replace=True, random_state=0).to_numpy()
    )
    parent["referrer"] = parent.referrer.mask((rng.random(400) < 0.3) | (parent.referrer == parent.id))
    _, parents = decode_tables(child, parent)
    assert parents.referrer.dropna().isin(parents.id).all()
    assert parents.referrer.isna().mean() == pytest.approx(parent.referrer.isna().mean(), abs=0.01)
    assert parents.referrer.nunique() == pytest.approx(20, abs=4)


@pytest.mark.parametrize("max_rows", [10**6, 500])
def test_hierarchy_in_one_table_stays_a_hierarchy(monkeypatch, max_rows):
    monkeypatch.setattr(subsampling, "MAX_IN_MEMORY_ROWS", max_rows)
    table = make_employees(2000)
    schema, _ = infer_stored_schema(table, key=None)
    sample = decode_child_table(
        schema, generate_entities(schema, 2000, 0), np.ones(2000, int), np.zeros((2000, 2), int), 0
    )
    assert sample.manager.dropna().isin(sample.employee).all()
    assert not sample.manager.isin(table.employee).any()
    assert (sample.manager < sample.employee).all()
    assert sample.manager.nunique() == pytest.approx(table.manager.nunique(), rel=0.5)


@pytest.mark.parametrize("values", [range(1, 10), range(18, 80), range(0, 500, 10), range(200, 700)])
def test_chance_overlap_with_keys_is_no_reference(values):
    rng = np.random.default_rng(0)
    child, parent = make_tables(np.arange(1000), rng)
    child["x"] = rng.choice(values, len(child))
    assert decode_tables(child, parent)[0].x.equals(child.x)


def test_names_of_clients_among_shops_refer_to_sampled_clients():
    rng = np.random.default_rng(0)
    child, parent = make_tables(np.arange(100), rng)
    parent["alias"] = [f"zq{index}vx{index * 7}" for index in range(100)]
    child["payee"] = np.where(rng.random(len(child)) < 0.5, "Tesco", parent.alias.to_numpy()[child.payee])
    sample, parents = decode_tables(child, parent)
    assert sample.payee.eq("Tesco").equals(child.payee.eq("Tesco"))
    assert sample.payee.isin([*parents.alias, "Tesco"]).all()


def test_reference_within_a_series_stays_in_the_series():
    child = pd.DataFrame({"id": np.arange(600) // 6, "message_id": np.arange(600) + 5000})
    child["reply_to"] = child.groupby("id").message_id.shift()
    sample, _ = decode_tables(child, None)
    replies = sample.dropna().merge(sample, left_on="reply_to", right_on="message_id")
    assert len(replies) == 500
    assert (replies.id_x == replies.id_y).all()
    assert (replies.message_id_x != replies.message_id_y).all()


@pytest.mark.parametrize("template", ["{}", "TX-{}"])
def test_parent_refers_to_sampled_child_rows(template):
    child, parent = make_tables(np.arange(100), np.random.default_rng(0))
    child["order_id"] = [template.format(50_000 + row) for row in range(len(child))]
    parent["last_order"] = child.groupby("id").order_id.last().to_numpy()
    sample, parents = decode_tables(child, parent)
    assert parents.last_order.isin(sample.order_id).all()
    assert not parents.last_order.isin(child.order_id).any()


@pytest.mark.slow
def test_all_sampling_calls_resolve_references(tiny_preset):
    rng = np.random.default_rng(0)
    child, parent = make_tables(np.arange(60) + 1001, rng)
    parent["email"] = [f"user{index}@corp.test" for index in range(60)]
    child["email"] = np.repeat(parent.email.to_numpy(), 8)
    synthesizer = TabDiTSynthesizer(tiny_preset, random_state=0).fit(child, parent, key="id")
    parents = synthesizer.sample_parents(30)
    sample = synthesizer.sample(30)
    assert sample.payee.isin(parents.id).all()
    pd.testing.assert_frame_equal(synthesizer.sample(parents), sample)
    pd.testing.assert_frame_equal(pd.concat(synthesizer.sample_batches(30, batch_rows=40)), sample)
    joined = synthesizer.sample(parents[10:], random_state=1).merge(parents, on="id")
    assert (joined.email_x == joined.email_y).all()
    for_real_parents = synthesizer.sample(parent[:20])
    assert for_real_parents.payee.isin(parent.id[:20]).all()
    assert not for_real_parents.email.isin(parent.email).any()
    assert synthesizer.forecast(child[:16], parent, horizon=2).payee.isin(parent.id).all()


def test_integers_do_not_match_a_narrow_key_modulo_its_range():
    parent = pd.DataFrame({"id": np.arange(10, dtype=np.uint8), "x": 256 * np.arange(1, 11) ** 2})
    schema, _ = infer_stored_schema(parent[["id"]], parent, time=None, min_entities=1)
    assert schema.parent.references == ()
