import numpy as np
import pytest
from scipy import stats

from evaluate import intervals

NULLS = 1_500


def played(random, seeds, spread=0.3, collapse=0.0):
    """Skewed scores of 10 games for each seed. Seeds differ, and some may never leave the level of chance."""
    levels = np.where(random.random(seeds) < collapse, 0.15, 1 + spread * random.standard_normal(seeds))
    return 1_000 * levels[:, None] * random.gamma(4, 1 / 4, (seeds, 10))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"seeds": 3}, {"seeds": 3}),
        ({"seeds": 5}, {"seeds": 5}),
        ({"seeds": 3, "spread": 0}, {"seeds": 3, "spread": 0}),
        ({"seeds": 3, "spread": 0.4}, {"seeds": 5, "spread": 0.1}),
        ({"seeds": 3, "spread": 0.1, "collapse": 0.3}, {"seeds": 3, "spread": 0.1, "collapse": 0.3}),
    ],
)
def test_a_verdict_errs_on_at_most_one_null_effect_in_twenty(ours, theirs):
    random = np.random.default_rng(0)
    verdicts = [intervals.verdict(played(random, **ours), played(random, **theirs)) for _ in range(NULLS)]
    assert verdicts.count(intervals.HELPS) + verdicts.count(intervals.HURTS) <= 0.05 * NULLS


def test_a_doubled_score_is_found_with_five_seeds_and_never_with_two():
    random = np.random.default_rng(0)
    pairs = [(2 * played(random, 5, 0.1), played(random, 5, 0.1)) for _ in range(100)]
    assert [intervals.verdict(*pair) for pair in pairs].count(intervals.HELPS) > 90
    assert intervals.verdict(*pairs[0][::-1]) == intervals.HURTS
    assert intervals.verdict(pairs[0][0][:2], pairs[0][1]) == intervals.TOO_FEW


def test_a_mean_over_seeds_has_students_interval():
    runs = played(np.random.default_rng(0), 4)
    assert intervals.mean(runs)[1:] == pytest.approx(stats.ttest_1samp(runs.mean(axis=1), 0).confidence_interval())
