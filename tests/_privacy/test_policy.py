"""PrivacyPolicy against values computed by hand."""

import numpy as np
import pytest

from tabdit._privacy.policy import PrivacyPolicy


@pytest.mark.parametrize(
    ("min_entities", "min_range_support", "releases_all_values"), [(1, 1, True), (2, 3, False), (5, 9, False)]
)
def test_thresholds_follow_min_entities(min_entities, min_range_support, releases_all_values):
    policy = PrivacyPolicy(min_entities)
    assert policy.min_support == min_entities
    assert policy.min_range_support == min_range_support
    assert policy.releases_all_values == releases_all_values


def test_category_threshold_is_inclusive():
    assert PrivacyPolicy(3).select_categories(np.array([0, 2, 3, 4])).tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    ("privacy_units", "expected"), [([], False), ([7] * 100 + [8], False), ([7, 8, 9], True)]
)
def test_support_counts_privacy_units_not_rows(privacy_units, expected):
    assert PrivacyPolicy(3).has_support(np.array(privacy_units, np.int64)) is expected


def test_frequent_code_of_one_privacy_unit_is_not_a_token():
    codes = np.array([50, 50, 50, 50, -3, -3, 7, 7, 7])
    privacy_units = np.array([0, 0, 0, 0, 0, 1, 1, 1, 2])

    distinct_codes, row_counts, is_token = PrivacyPolicy(2).count_tokens(codes, privacy_units)

    assert distinct_codes.tolist() == [-3, 7, 50]
    assert row_counts.tolist() == [2, 3, 4]
    assert is_token.tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("min_entities", "codes", "expected"),
    [
        pytest.param(1, [-7, 3, 123_456], (-7, 123_456), id="min_entities=1 keeps the exact range"),
        pytest.param(3, [10, 20, 30, 40, 50, 60, 70, 80, 90], (30, 70), id="third value from each end"),
        # The range 1,234 to 56,789 is 55,555 wide, so its ends are rounded inward to multiples of 10.
        pytest.param(2, [0, 1234, 9000, 20_000, 56_789, 99_999], (1240, 56_780), id="ends are rounded"),
        pytest.param(
            2, [1234, 1234, 9000, 20_000, 56_789, 99_999], (1234, 56_780), id="supported end is exact"
        ),
        # The range is 4,100 to 4,700. The data is 3,700 wide, so the step is 1,000, and no unit has 4,000.
        pytest.param(3, [2300, 4100, 4700, 6000], (4000, 4000), id="too few units for a range"),
        pytest.param(3, [4321, 8765], (1000, 1000), id="too few units for a digit"),
    ],
)
def test_bounds_of_one_row_per_privacy_unit(min_entities, codes, expected):
    assert PrivacyPolicy(min_entities).estimate_bounds(np.array(codes), np.arange(len(codes))) == expected


def test_many_extreme_rows_of_one_privacy_unit_do_not_widen_the_bounds():
    codes = np.array([10, 20, 30, 40, 50, 60, *range(900, 1000)])
    privacy_units = np.array([0, 1, 2, 3, 4, 5] + [6] * 100)
    assert PrivacyPolicy(2).estimate_bounds(codes, privacy_units) == (20, 60)


def test_range_width_sets_the_precision_of_unsupported_bounds():
    assert PrivacyPolicy(3).estimate_bounds(np.array([4321]), np.array([0]), range_width=250) == (4300, 4300)


@pytest.mark.parametrize(("min_entities", "expected"), [(1, (1, 500)), (2, (4, 9)), (5, (6, 6))])
def test_length_bounds_are_reached_by_min_entities_series(min_entities, expected):
    assert PrivacyPolicy(min_entities).estimate_length_bounds(np.array([9, 1, 500, 4, 6])) == expected


@pytest.mark.parametrize(
    ("min_entities", "series_count", "expected"),
    [(2, 3, True), (2, 4, False), (5, 9, True), (5, 10, False), (20, 9, True), (20, 10, False)],
)
def test_row_blocks_are_used_for_few_nonempty_series(min_entities, series_count, expected):
    lengths = np.array([100] * series_count + [0] * 50)
    assert PrivacyPolicy(min_entities).should_use_row_blocks(lengths) is expected


@pytest.mark.parametrize(
    ("min_entities", "lengths", "expected"),
    [(5, [600, 400], 10), (5, [1001], 11), (2, [1000], 25), (5, [3], 1)],
)
def test_row_block_size_gives_twenty_blocks_per_min_entity(min_entities, lengths, expected):
    assert PrivacyPolicy(min_entities).compute_row_block_size(np.array(lengths)) == expected


@pytest.mark.parametrize(("selected_entities", "expected"), [([0], 1), ([0, 1], 8), ([0, 1, 2], 12)])
def test_row_blocks_count_only_in_a_majority_of_series(selected_entities, expected):
    entity_indices = np.repeat(np.arange(3), 8)
    block_indices = np.repeat(np.arange(12), 2)
    is_selected = np.isin(entity_indices, selected_entities)
    assert PrivacyPolicy(5).count_row_support(is_selected, block_indices, entity_indices) == expected


def test_transient_values_count_by_block_and_constant_values_by_series():
    entity_indices = np.repeat([0, 1], 12)
    block_indices = np.repeat(np.arange(12), 2)
    row_blocks = PrivacyPolicy(5).make_row_blocks(block_indices, entity_indices)
    is_present = np.ones(24, bool)

    alternating_units = row_blocks.assign_value_units(np.arange(24) % 2, is_present)
    constant_units = row_blocks.assign_value_units(entity_indices, is_present)

    assert alternating_units.tolist() == block_indices.tolist()
    assert constant_units.tolist() == [0] * 12 + [6] * 12


def test_min_entities_of_one_needs_no_row_blocks():
    assert PrivacyPolicy(1).make_row_blocks(np.arange(4), np.zeros(4, np.int64)) is None
