from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tabdit import TabDiTSynthesizer
from tabdit._training import pipeline
from tabdit._training.stages import make_stages, split_train_validation


def test_dominant_series_is_never_in_the_validation_set():
    lengths = np.array([1300] + [100] * 20)

    splits = [split_train_validation(lengths, 0.05, np.random.default_rng(seed)) for seed in range(100)]

    assert all(0 in training and len(validation) == 2 for training, validation in splits)


@pytest.mark.parametrize(
    ("entity_count", "length", "expected"),
    [(4, 1, 0), (5, 1, 2), (19, 1, 2), (12, 8, 2), (3, 50, 0), (9, 100, 0)],
)
def test_validation_set_size_of_a_tiny_table(entity_count, length, expected):
    _, validation = split_train_validation(np.full(entity_count, length), 0.05, np.random.default_rng(0))

    assert len(validation) == expected


@pytest.mark.slow
def test_tiny_table_samples_are_no_closer_to_training_rows_than_resampled_columns():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.choice(["a", "b"], (19, 16))).add_prefix("x")
    resampled = table.apply(lambda column: pd.Series(rng.choice(column.to_numpy(), 500)))

    sample = TabDiTSynthesizer(random_state=0, verbose=False).fit(table).sample(len(resampled))

    def count_matching_cells(rows):
        return (rows.to_numpy()[:, None] == table.to_numpy()).sum(axis=2).max(axis=1).mean()

    assert count_matching_cells(sample) < count_matching_cells(resampled) + 1


@pytest.mark.slow
def test_dit_learning_rate_leaves_the_weight_decay_per_step_unchanged(bank_tables, tiny_preset, monkeypatch):
    stages = {}

    def record_stages(*args):
        created = make_stages(*args)
        stages.update({stage.name: stage for stage in created})
        return created

    monkeypatch.setattr(pipeline, "make_stages", record_stages)
    config = replace(tiny_preset, batch_rows=64, decay_epochs=7, learning_rate=1e-3, dit_learning_rate=1e-2)
    TabDiTSynthesizer(config, random_state=0).fit(bank_tables[0], key="client_id")

    dit = stages["DiT"]
    decoder = stages["decoder"]
    assert (dit.learning_rate, decoder.learning_rate) == (1e-2, 1e-3)
    assert dit.learning_rate * dit.weight_decay == pytest.approx(decoder.learning_rate * decoder.weight_decay)
