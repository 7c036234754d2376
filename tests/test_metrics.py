import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage, stats

from envs.maps import Blur, to_cells
from evaluate import intervals
from gaze import metrics

maps = arrays(np.float64, (5, 6), elements=st.integers(0, 255).map(float))
cells = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 5)), min_size=1, max_size=8).map(np.array)


@pytest.mark.parametrize("model", ["ittikoch", "Judd"])
def test_values_equal_pysaliencys(real_data, model):
    folder = real_data / "metrics"
    heat, truth = (
        cv2.imread(str(folder / f"{name}.jpg"), cv2.IMREAD_GRAYSCALE).astype(float) for name in (model, "human")
    )
    fixated = np.loadtxt(folder / "fixations.csv", int, delimiter=",", skiprows=1)[:, ::-1]
    centre = np.outer(*(np.exp(-0.5 * ((np.arange(n) - (n - 1) / 2) / (n / 4)) ** 2) for n in heat.shape))
    ours = {
        "AUC_Judd": metrics.auc_judd(heat, fixated),
        "AUC_uniform": metrics.rank(heat[*fixated.T], heat).mean(),
        "NSS": metrics.nss(heat, fixated).mean(),
        "CC": metrics.cc(heat, truth),
        "SIM": metrics.sim(heat, truth),
        "KL_MIT": metrics.kl(heat, truth, metrics.MIT_EPSILON),
        "IG": metrics.information_gain(heat, fixated, centre).mean(),
    }
    assert ours == pytest.approx(json.loads((folder / "expected.json").read_text())[model], rel=1e-5)


@given(maps, maps, cells)
def test_values_equal_scipys(heat, truth, fixated):
    heat, truth = heat + 1, truth + 1
    assert metrics.kl(heat, truth) == pytest.approx(stats.entropy(truth.ravel(), heat.ravel()), abs=1e-5)
    others = np.delete(heat, np.ravel_multi_index(fixated.T, heat.shape))
    wins = stats.mannwhitneyu(heat[*fixated.T], others, method="asymptotic").statistic
    assert metrics.auc(heat, fixated).mean() == pytest.approx(wins / len(fixated) / len(others))
    if np.ptp(heat) and np.ptp(truth):
        assert metrics.cc(heat, truth) == pytest.approx(np.corrcoef(heat.ravel(), truth.ravel())[0, 1], abs=1e-9)
        assert metrics.nss(heat, fixated) == pytest.approx(stats.zscore(heat, axis=None)[*fixated.T], abs=1e-9)


@given(maps, maps, cells, st.sampled_from([2**-10, 0.5, 1024]))
def test_scale_does_not_matter_and_ranges_hold(heat, truth, fixated, scale):
    for metric in (metrics.kl, metrics.cc, metrics.sim):
        assert metric(scale * heat, truth) == pytest.approx(metric(heat, truth))
    assert metrics.kl(heat, truth) > -1e-6 and 0 <= metrics.sim(heat, truth) <= 1 + 1e-9
    assert metrics.sim(heat, heat) == pytest.approx(1) and not metrics.information_gain(heat, fixated, heat).any()
    assert metrics.shuffled_auc(heat, fixated, fixated).mean() == pytest.approx(0.5)


def test_a_target_map_equals_scipys_blur_and_drops_off_screen_samples():
    points = np.array([[80.0, 105], [80, 105], [3, 200], [-5, 50], [160, 50], [50, -0.1]])
    counts = np.zeros((84, 84))
    counts[42, 42], counts[80, 1] = 2, 1
    expected = ndimage.gaussian_filter(counts, (2.85, 2.93), mode="constant", truncate=10)
    heat = Blur((84, 84), (2.85, 2.93))(to_cells(points, (210, 160), (84, 84)))
    np.testing.assert_allclose(heat, expected / expected.sum(), atol=1e-8)


def test_the_bootstrap_interval_agrees_with_scipy_and_widens_when_seeds_differ():
    scores = np.random.default_rng(0).exponential(500, 100)
    expected = stats.bootstrap([scores], np.mean, method="percentile", rng=0).confidence_interval
    assert intervals.mean([scores])[1:] == pytest.approx(tuple(expected), rel=0.02)
    _, low, high = intervals.mean([scores, scores + 1000, scores + 2000])
    assert high - low > 1000


def test_probability_of_improvement_and_clustered_errors():
    assert intervals.probability_of_improvement([[1, 2, 3]], [[2, 2]]).value == 0.5
    assert intervals.probability_of_improvement([[5, 6]], [[1, 2]]) == (1, 1, 1)
    values = np.random.default_rng(0).normal(size=30)
    repeated = intervals.clustered_mean(values.repeat(10), np.arange(30).repeat(10))
    assert repeated == pytest.approx((values.mean(), stats.sem(values)))
