import numpy as np
import pandas as pd
import pytest
import torch

from tabdit import AutoregressiveSynthesizer, Config
from tabdit._nn.decoder.periodic_hazard import (
    HAZARD_COMPONENT_COUNT,
    EventHistory,
    PeriodicHazard,
    compute_hazard_logit_bias,
)
from tabdit._program.cells import MISSING
from tabdit._program.expressions import Cell
from tabdit._program.field_encodings import PeriodOffsetEncoding
from tabdit._program.time_grid import MICROSECONDS_PER_DAY, TimeGrid

MONTHLY = PeriodOffsetEncoding(Cell(0, "latest"), 0, TimeGrid("us", MICROSECONDS_PER_DAY), "month", 1)


def to_days(*dates):
    return torch.tensor(np.array(dates, "datetime64[D]").astype(np.int64))


def make_event_history(hazard, *dates):
    time_steps = hazard.compute_time_steps(to_days(*dates))[None]
    component_weights = torch.zeros(1, len(dates), HAZARD_COMPONENT_COUNT)
    is_earlier = torch.ones(1, len(dates), dtype=torch.bool)
    return EventHistory(hazard, time_steps, component_weights, is_earlier, time_steps[:, -1:, 0])


@pytest.mark.parametrize(
    "dates",
    [
        ("2023-12-05", "2024-01-05", "2024-02-05"),
        ("2024-01-30", "2024-02-29", "2024-03-30"),
        ("2023-02-28", "2023-03-31", "2023-04-30"),
    ],
)
def test_month_lags_keep_the_day_of_month_or_the_month_end(dates):
    time_steps = PeriodicHazard(MONTHLY).compute_time_steps(to_days(dates[0]))

    assert time_steps[0].tolist() == to_days(*dates).tolist()


def test_hazard_is_nonzero_at_the_kernel_lag_and_the_month_lag():
    hazard = PeriodicHazard(MONTHLY).requires_grad_(False)
    hazard.lag_kernels[0, 14] = 1
    hazard.month_lag_weights[0] = 1
    events = make_event_history(hazard, "2024-02-05", "2024-02-20", "2024-02-25")
    events.time_steps[0, 1] = hazard.compute_time_steps(torch.tensor([MISSING]))

    days = events.hazard_logits[0].nonzero()[:, 0] + to_days("2024-02-25")

    assert days.tolist() == to_days("2024-03-05", "2024-03-10", "2024-03-25").tolist()


def test_same_step_weight_counts_the_rows_on_the_preceding_day_whatever_their_weights():
    hazard = PeriodicHazard(MONTHLY).requires_grad_(False)
    hazard.same_step_weight.fill_(-1)
    one_row = make_event_history(hazard, "2024-02-05", "2024-02-05", "2024-02-20", "2024-02-25")
    three_rows = make_event_history(hazard, "2024-02-05", "2024-02-25", "2024-02-25", "2024-02-25")
    three_rows.component_weights.fill_(-3)

    assert one_row.hazard_logits[0, 0] < 0
    assert not one_row.hazard_logits[0, 1:].any()
    assert torch.equal(three_rows.hazard_logits, 3 * one_row.hazard_logits)


def test_monthly_tokens_map_to_their_ranges_of_days():
    events = make_event_history(PeriodicHazard(MONTHLY), "2023-01-21")
    month_tokens = torch.tensor([0, 1])
    day_tokens = torch.tensor([0, 1, 30])

    month_starts, month_ends = events.compute_token_step_ranges(0, month_tokens, month_tokens + 1, None)
    day_starts, day_ends = events.compute_token_step_ranges(1, day_tokens, day_tokens + 1, torch.tensor([1]))

    assert month_starts.tolist() == [[-20, 11]]
    assert month_ends.tolist() == [[11, 39]]
    expected_days = to_days("2023-02-01", "2023-02-02", "2023-02-28")
    assert (day_starts[0] + to_days("2023-01-21")).tolist() == expected_days.tolist()
    assert (day_ends - day_starts).tolist() == [[1, 1, 1]]


def test_logit_bias_is_the_likelihood_ratio_to_a_geometric_distribution():
    hazard_logits = torch.randn(1, 64, generator=torch.Generator().manual_seed(0))
    base_log_odds = torch.tensor([[-2.0]])
    edges = torch.tensor([[0, 1, 2, 5, 20]])

    def compute_range_probabilities(logits):
        hazards = torch.sigmoid(logits[0]).double().numpy()
        survival = np.append(1, np.cumprod(1 - hazards)[:-1])
        return np.add.reduceat(hazards * survival, edges[0].numpy())[:-1]

    bias = compute_hazard_logit_bias(hazard_logits, base_log_odds, edges[:, :-1], edges[:, 1:])

    probabilities = compute_range_probabilities(base_log_odds + hazard_logits)
    base_probabilities = compute_range_probabilities(base_log_odds.expand_as(hazard_logits))
    np.testing.assert_allclose(bias[0].exp(), probabilities / base_probabilities, rtol=2e-3)


@pytest.mark.slow
def test_samples_keep_a_14_day_period_among_random_events():
    rng = np.random.default_rng(0)
    series = []
    for client in range(150):
        periodic = pd.DataFrame({"day": rng.integers(14) + 14 * np.arange(8), "kind": "pay"})
        random = pd.DataFrame({"day": rng.integers(112, size=16), "kind": "shop"})
        series.append(pd.concat([periodic, random]).sort_values("day", kind="stable").assign(client=client))
    real = pd.concat(series, ignore_index=True)
    sizes = {"width": 32, "memory": 32, "head_width": 32, "batch_rows": 256}
    config = Config(foresight=False, training_length=0.5, learning_rate=0.01, **sizes)
    synthesizer = AutoregressiveSynthesizer(config, random_state=0)

    sample = synthesizer.fit(real, key="client", time="day").sample(100)

    time_deltas = sample[sample["kind"] == "pay"].groupby("client")["day"].diff().dropna()
    assert len(time_deltas) > 500
    assert (time_deltas == 14).mean() > 0.7
