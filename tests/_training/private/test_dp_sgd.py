import math

import numpy as np
import pytest
import torch
from scipy.stats import beta

from tabdit._codecs.categorical import CategoricalCodec
from tabdit._codecs.grid import LinearGrid
from tabdit._codecs.numeric import NumericCodec
from tabdit._config import Config
from tabdit._data.dtypes import DtypeSpec
from tabdit._data.encoded import EncodedTable
from tabdit._encoding.private.columns import (
    ColumnDescription,
    make_categorical_vocabulary,
    make_ordered_vocabulary,
)
from tabdit._encoding.private.spec import SpecBuilder
from tabdit._nn.private.model import PrivateTableModel
from tabdit._privacy import mechanisms
from tabdit._privacy.accounting import find_noise_multiplier
from tabdit._privacy.adaptive_bins import Bins
from tabdit._program.cells import MISSING
from tabdit._program.expressions import Cell, Constant
from tabdit._program.model_spec import LengthClasses
from tabdit._program.segments import Segments
from tabdit._training.private import dp_sgd
from tabdit._training.private.clipping import sum_clipped_gradients
from tabdit._training.private.datasets import RowDataset

AUDIT_EPSILON = 1.0
AUDIT_DELTA = 1e-6
AUDIT_TRIAL_COUNT = 150


def make_dataset(cells, lengths):
    """Return series with a time, a category and a nullable number, whose parents have one number."""
    numbers = make_ordered_vocabulary(Bins(np.arange(0, 101, 4), np.full(25, 10)))
    number_codec = NumericCodec("child", "number", DtypeSpec("float64"), LinearGrid(), "float")
    category_codec = CategoricalCodec("child", "category", DtypeSpec("str"), (("str", "a"), ("str", "b")))
    number = ColumnDescription(number_codec, numbers, None)
    columns = [
        number,
        ColumnDescription(category_codec, make_categorical_vocabulary([9, 1]), None),
        ColumnDescription(number_codec, numbers, make_categorical_vocabulary([1, 4])),
    ]
    time_encodings = [(Cell(0, "latest"), numbers), (Constant(0), numbers)]
    builder = SpecBuilder(columns, [number], LengthClasses((1,), (16,), (10,)), 0, time_encodings)
    model = PrivateTableModel(builder.build_spec((), range(3)), Config(head_width=4))
    lengths = np.array(lengths)
    return RowDataset(model, EncodedTable(cells, lengths, 5 * lengths[:, None], Segments(lengths).indices))


@pytest.mark.parametrize("lengths", [[16, 8, 4, 2, 1, 1, 0], [8, 2, 1], [1] * 5])
def test_clipped_sum_matches_a_loop_over_entities(lengths, monkeypatch):
    rng = np.random.default_rng(0)
    segments = Segments(np.array(lengths))
    row_count = sum(lengths)
    amounts = rng.choice([MISSING, 17, 17, 40, 99], row_count)
    cells = np.column_stack([3 * segments.positions, rng.integers(2, size=row_count), amounts])
    dataset = make_dataset(cells, lengths)
    monkeypatch.setattr(dp_sgd, "_MICRO_BATCH_ROWS", 16)
    trainer = dp_sgd.NetworkTrainer(dataset, weight=1)
    for parameter in trainer.parameters:
        parameter.data = torch.tensor(rng.normal(0, 0.2, parameter.shape), dtype=torch.float32)
    gradients = []
    for start, stop in zip(segments.starts, segments.ends, strict=True):
        if start < stop:
            losses, _ = dataset.network.compute_row_losses(dataset.make_batch(np.arange(start, stop)))
            parts = torch.autograd.grad(losses.sum() / math.sqrt(stop - start), trainer.parameters)
            gradients.append(torch.cat([part.flatten() for part in parts]).numpy())
    norms = np.linalg.norm(gradients, axis=1)
    clip_norm = norms.mean()
    trainer._log_clip_norm = math.log(clip_norm)

    total = trainer.sum_contributions(np.arange(len(lengths)))

    expected_sum = (1 / np.maximum(norms, clip_norm)) @ gradients * math.sqrt(0.99)
    np.testing.assert_allclose(total[1:], expected_sum, atol=2e-3)
    for entity in range(len(lengths)):
        assert np.linalg.norm(trainer.sum_contributions(np.array([entity]))) <= 1


def test_steps_use_poisson_samples_and_a_bounded_number_of_rows(monkeypatch):
    dataset = make_dataset(np.zeros((600, 3), np.int64), [500] + [1] * 100)
    samples = []

    def record_sample(trainer, entities):
        samples.append(entities)
        return np.zeros(trainer.vector_size)

    monkeypatch.setattr(dp_sgd.NetworkTrainer, "sum_contributions", record_sample)
    list(dp_sgd.run_dp_sgd([dataset], dp_sgd.Schedule(200, 0.2, 1.0, 20.0, 0.01)))

    sizes = np.array([len(sample) for sample in samples])
    assert sizes.mean() == pytest.approx(101 * 0.2, abs=1.6)
    assert sizes.var() == pytest.approx(101 * 0.2 * 0.8, rel=0.6)
    assert len(dp_sgd._select_rows(dataset.segments, np.array([0]))[0]) == dp_sgd.MAX_ROWS_PER_ENTITY


def estimate_epsilon_lower_bound(scores_without, scores_with):
    """Return the Clopper-Pearson bound of a test whose threshold is midway between the expected scores."""
    false_positive_count = (scores_without > 0.5).sum()
    true_positive_count = (scores_with > 0.5).sum()
    trial_count = len(scores_with)
    max_false_rate = beta.ppf(0.999, false_positive_count + 1, trial_count - false_positive_count)
    min_true_rate = beta.ppf(0.001, true_positive_count, trial_count - true_positive_count + 1)
    return math.log((min_true_rate - AUDIT_DELTA) / max_false_rate)


@pytest.mark.parametrize("removed_part", [None, "noise", "clipping"])
def test_audit_stays_within_epsilon_unless_a_part_is_removed(removed_part, monkeypatch):
    """The attacker sees the noisy sum, and knows a canary with equal rows and a large gradient."""
    monkeypatch.setattr(dp_sgd, "_INITIAL_CLIP_NORM", 0.1)
    # Each dataset masks random rows, so the common entity's gradient would differ between the two.
    monkeypatch.setattr("tabdit._training.private.datasets._OPEN_ENDED_FRACTION", 0)
    if removed_part == "clipping":
        monkeypatch.setattr(
            dp_sgd, "sum_clipped_gradients", lambda *arguments: sum_clipped_gradients(*arguments[:-1], 1e30)
        )
    noise_multiplier = (
        0 if removed_part == "noise" else find_noise_multiplier(AUDIT_EPSILON, AUDIT_DELTA, 1, 1)
    )
    schedule = dp_sgd.Schedule(1, 1.0, noise_multiplier, 1.0, learning_rate=0.0)
    releases = []
    release_sum = mechanisms.release_sum

    def record_release(total, scale):
        releases.append((total, release_sum(total, scale)))
        return releases[-1][1]

    monkeypatch.setattr(mechanisms, "release_sum", record_release)
    cells = np.array([[0, 0, 50]] + [[99, 1, 99]] * 16)
    for dataset in (make_dataset(cells[:1], [1]), make_dataset(cells, [1, 16])):
        for _ in range(AUDIT_TRIAL_COUNT):
            list(dp_sgd.run_dp_sgd([dataset], schedule))

    totals, noisy_totals = np.array(releases).transpose(1, 0, 2)
    canary = totals[-1] - totals[0]
    scores = (noisy_totals - totals[0]) @ canary / (canary @ canary)
    lower_bound = estimate_epsilon_lower_bound(*np.split(scores, 2))
    assert (lower_bound > AUDIT_EPSILON) == (removed_part is not None)
    if removed_part is None:
        assert 0.99 < np.linalg.norm(canary) <= 1  # the canary is a worst case
