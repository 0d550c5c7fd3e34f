import numpy as np
import pytest
from scipy import stats

from gamblerlab.evaluation.uncertainty import estimate, q_values, rank_correlation

MANY = np.array([1e9])


def constant(*values):
    """Runs whose score is the same on every resample, so that only seeds vary."""
    return np.repeat(np.array(values, float)[:, None, None], 5, axis=2)


def test_with_seeds_alone_it_is_welchs_test():
    baseline, method = [35.1, 35.4, 34.9], [35.6, 36.5, 35.8, 35.9]
    ours = estimate([constant(*baseline), constant(*method)], [-1, 1], MANY)
    welch = stats.ttest_ind(method, baseline, equal_var=False)
    ends = [ours.value[0] - ours.margin()[0], ours.value[0] + ours.margin()[0]]
    assert ends == pytest.approx(welch.confidence_interval())
    assert ours.p_value()[0] == pytest.approx(welch.pvalue, rel=1e-4)


def test_a_lone_run_is_taken_to_vary_as_the_other_side_does():
    ours = estimate([constant(1, 2, 4), constant(9)], [-1, 1], MANY)
    assert ours.p_value()[0] == pytest.approx(stats.ttest_ind([9], [1, 2, 4]).pvalue, rel=1e-4)


def test_for_a_plain_mean_over_images_it_is_the_paired_t_test():
    random = np.random.default_rng(0)
    baseline = random.normal(size=12)
    method = baseline + random.normal(0.1, 0.2, 12)
    weights = np.vstack([np.ones(12), random.multinomial(12, [1 / 12] * 12, 40_000)]) / 12
    ours = estimate(
        [(weights @ each)[None, None] for each in (baseline, method)], [-1, 1], np.array([12])
    )
    low, high = stats.ttest_rel(method, baseline).confidence_interval()
    assert ours.margin()[0] == pytest.approx((high - low) / 2, rel=0.02)


@pytest.mark.parametrize(("runs", "most"), [(2, 0.99), (3, 0.975)])
@pytest.mark.parametrize(
    ("shared", "seed", "own"), [(1, 0, 1), (0.3, 1, 1), (1, 2, 0.3), (0.3, 5, 1)]
)
def test_coverage_whichever_source_of_noise_leads(runs, most, shared, seed, own):
    random, trials, resamples = np.random.default_rng(0), 3000, 150

    def noise(scale, count):
        """What the validation set adds, and what each resample adds again."""
        values = random.normal(0, scale, (count, trials, 1 + resamples))
        values[..., 1:] += values[..., :1]
        return values

    sides = [
        noise(shared, 1) + noise(own, runs) + random.normal(0, seed, (runs, trials, 1))
        for _ in "bm"
    ]
    ours = estimate(sides, [-1, 1], np.repeat(MANY, trials))
    assert 0.93 <= (abs(ours.value) <= ours.margin()).mean() <= most


def test_the_detectable_difference_is_2_8_standard_errors():
    side = np.array([[[0, -1, 1.0]]])
    assert estimate([side], [1], MANY).detectable()[0] == pytest.approx(1.95996 + 0.84162, abs=1e-4)


def test_q_values_equal_scipys_and_skip_nan():
    p = np.random.default_rng(0).random(30) ** 3
    q = q_values(np.insert(p, 4, np.nan))
    assert np.isnan(q[4])
    assert np.delete(q, 4) == pytest.approx(stats.false_discovery_control(p))


def test_rank_correlation_with_ties_and_with_few_classes():
    x, y = np.random.default_rng(0).integers(0, 6, (2, 28))
    rho, low, high = rank_correlation(x, x + y)
    assert rho == pytest.approx(stats.spearmanr(x, x + y).statistic)
    assert np.arctanh([low, high]) - np.arctanh(rho) == pytest.approx(
        np.array([-1, 1]) * 1.95996 * np.sqrt((1 + rho**2 / 2) / 25), rel=1e-4
    )
    assert rank_correlation(np.arange(3), np.arange(3)) == pytest.approx(
        (1, np.nan, np.nan), nan_ok=True
    )
    assert rank_correlation(np.arange(4), np.arange(4))[1] < 0  # it happens once in twelve
    assert np.isnan(rank_correlation(np.arange(9), np.zeros(9))).all()
