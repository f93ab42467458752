import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from statsmodels.stats.multitest import multipletests

import monitor
from monitor.counting import shelf
from monitor.events import documents

LINEAR = ["dim", "ols_adj", "ols_int", "cuped"]
ADJUSTED = ["ols_adj", "ols_int", "cuped", "did", "mlrate"]
REFERENCE = {"dim": "difference", "ols_adj": "ols_hc1", "ols_int": "lin_hc1", "cuped": "cuped"}


def analysis(arm, outcome, *covariates, **options):
    columns = {f"x{place}": each for place, each in enumerate(covariates)}
    table = pd.DataFrame({"arm": arm, "y": outcome, **columns})
    return monitor.analyze(
        table, arm="arm", control=0, outcome="y", covariates=list(columns), **options
    )


def estimates(*columns, **options):
    return {each.estimator: each for each in analysis(*columns, **options).estimates}


def recommended(found):
    (name,) = (name for name, each in found.items() if each.recommended)
    return name


def check(found, name):
    (health,) = (each for each in found.health if each.check == name)
    return health


@pytest.fixture
def sample():
    random = np.random.default_rng(0)
    arm, x = random.integers(2, size=3000), random.normal(size=(2, 3000))
    return arm, 20 + 3 * x[0] + x[1] + arm + random.normal(size=3000), x


def test_dim_is_welchs_test(sample):
    arm, y, _ = (each[..., :30] for each in sample)
    found = estimates(arm, y)["dim"]
    welch = stats.ttest_ind(y[arm == 1], y[arm == 0], equal_var=False)
    assert found.p_value == pytest.approx(welch.pvalue)
    assert (found.ci_low, found.ci_high) == pytest.approx(welch.confidence_interval())


def test_the_regressions_are_those_of_statsmodels(sample):
    arm, y, x = sample
    centred = (x.T - x.mean(axis=1)).T
    found = estimates(arm, y, *x)
    for name, terms in {"ols_adj": centred, "ols_int": [*centred, *arm * centred]}.items():
        fit = sm.OLS(y, np.vstack([arm, np.ones(len(y)), terms]).T).fit(cov_type="HC2")
        assert found[name].effect == pytest.approx(fit.params[0], rel=1e-10)
        assert found[name].std_error == pytest.approx(fit.bse[0], rel=1e-3)
        assert found[name].variance_reduction == pytest.approx(10 / 11, abs=0.01)
    assert found["dim"].variance_reduction == 0


class Formula(BaseEstimator):
    def fit(self, x, y):
        return self

    def predict(self, x):
        return 2 * x[:, 0] + np.sin(x[:, 1])


def test_did_and_mlrate_follow_their_definitions(sample):
    arm, y, x = sample
    g = Formula().predict(stats.zscore(x.T, ddof=1))
    g -= g.mean()
    found = estimates(arm, y, *x, learner=Formula())
    welch = stats.ttest_ind((y - g)[arm == 1], (y - g)[arm == 0], equal_var=False)
    assert (found["did"].ci_low, found["did"].ci_high) == pytest.approx(welch.confidence_interval())
    fit = sm.OLS(y, np.column_stack([arm, np.ones(len(y)), g, arm * g])).fit(cov_type="HC2")
    assert found["mlrate"].effect == pytest.approx(fit.params[0], rel=1e-10)
    assert found["mlrate"].std_error == pytest.approx(fit.bse[0], rel=1e-3)


def test_a_learner_that_memorises_gains_nothing_from_it(sample):
    arm, y, _ = sample
    noise = np.random.default_rng(1).normal(size=3000)
    learner = make_pipeline(ExtraTreesRegressor(3))
    found = estimates(arm, y, noise, learner=learner)
    assert abs(found["mlrate"].variance_reduction) < 0.01
    assert found["did"].variance_reduction < -0.3
    assert found == estimates(arm, y, noise, learner=learner)
    assert not hasattr(learner[0], "estimators_")


def test_the_seed_fixes_the_folds(sample):
    arm, y, x = sample
    first, again, other = (estimates(arm, y, *x, seed=seed) for seed in (1, 1, 2))
    assert first == again
    assert first["mlrate"].effect != other["mlrate"].effect
    assert first["mlrate"].effect == pytest.approx(other["mlrate"].effect, abs=0.005)


def test_a_learner_that_fails_leaves_the_other_estimators(sample):
    arm, y, x = sample
    found = estimates(arm, y, *x, learner=LinearRegression(positive="very"))
    assert found["mlrate"].effect is None and "the learner failed" in found["did"].reason
    assert recommended(found) == "ols_int"


def test_intervals_cover_when_the_effect_varies_and_half_a_covariate_is_missing():
    random = np.random.default_rng(1)
    covered = []
    for _ in range(800):
        arm, x = random.integers(2, size=300), random.normal(size=300)
        y = 20 + x + arm * (2 + 5 * x) + random.normal(size=300)
        found = analysis(arm, y, np.where(x + random.normal(size=300) > 0, np.nan, x)).estimates
        covered.append([(e.ci_low < 2 < e.ci_high, e.lift_low < 0.1 < e.lift_high) for e in found])
    assert np.mean(covered, axis=0) == pytest.approx(np.full((6, 2), 0.95), abs=0.023)


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (lambda x: [x[0] * 1000 + 1.79e12, x[1]], None),  # epoch times
        (lambda x: [pd.to_datetime(x[0] * 1e6 + 1.79e9, unit="s"), x[1] * 1e-9], None),
        (lambda x: [pd.to_datetime(x[0] * 1e8 + 1.79e9, unit="s").astype(str), x[1]], None),
        (lambda x: [*x, x[0] - 2 * x[1]], "repeat"),
        (lambda x: [*x, np.full(3000, 0.1)], "constant"),
        (lambda x: [*x, np.full(3000, np.nan)], "missing for every user"),
        (lambda x: [*x, [f"u{n}" for n in range(3000)]], "no common level"),
    ],
)
def test_awkward_covariates_do_not_change_the_estimate(sample, change, note):
    arm, y, x = sample
    clean, found = estimates(arm, y, *x), estimates(arm, y, *change(x))
    for name in ADJUSTED:
        expected = clean[name].effect, clean[name].std_error
        close = pytest.approx(expected, rel=1e-6 if name in LINEAR else 0.005)
        assert (found[name].effect, found[name].std_error) == close
        assert note in found[name].notes[0] if note else not found[name].notes


def test_a_constant_covariate_gives_the_plain_difference_and_a_note(sample):
    arm, y, _ = sample
    found = estimates(arm, y, np.full(3000, 0.1))
    for name in ADJUSTED:
        assert found[name].effect == pytest.approx(y[arm == 1].mean() - y[arm == 0].mean())
        assert found[name].notes == ("x0 is constant, and was left out",)
    assert recommended(found) == "dim"


def test_hundreds_of_categories_keep_the_common_ones_and_pool_the_rest(sample):
    arm, y, _ = sample
    town = pd.Series(np.random.default_rng(3).zipf(1.3, 3000) % 700).map("town {}".format)
    common = pd.crosstab(town, arm).min(axis=1).loc[lambda users: users >= 20].index
    marks = pd.get_dummies(town)[common].to_numpy(float)
    fit = sm.OLS(y, np.column_stack([arm, np.ones(3000), marks])).fit()
    found = estimates(arm, y, town)
    assert town.nunique() > 300 and "rare levels pooled" in found["mlrate"].notes[0]
    assert found["ols_adj"].effect == pytest.approx(fit.params[0], rel=1e-9)
    assert found["mlrate"].effect == pytest.approx(found["dim"].effect, abs=0.03)
    assert found["cuped"].reason == "no covariate is numeric"


@pytest.mark.parametrize("count", [1, 3])
def test_huge_covariate_values_are_bounded(sample, count):
    arm, y, x = sample
    clean = estimates(arm, y, *x)
    found = estimates(arm, y, np.append(x[0, :-count], [1e9] * count), x[1])
    for name in ADJUSTED:
        assert found[name].effect == pytest.approx(clean[name].effect, abs=0.15)
        assert found[name].std_error < found["dim"].std_error
        assert f"{count} extreme" in found[name].notes[0]


def test_a_huge_gift_is_flagged_and_a_cap_gives_both_answers(sample):
    arm, y, _ = sample
    assert check(analysis(arm, y), "huge_gift").status == "ok"
    y[0] = 50_000
    found = analysis(arm, y.astype(np.int32), amount_cap=40, estimators="dim")
    assert "50,000" in check(found, "huge_gift").message
    for each, cap in zip(found.estimates, (None, 40), strict=True):
        values = np.floor(y).clip(max=cap)
        welch = stats.ttest_ind(values[arm == 1], values[arm == 0], equal_var=False)
        assert (each.cap, each.p_value) == (cap, pytest.approx(welch.pvalue))
    assert [each.metric for each in found.estimates] == ["y", "y_capped"]


def test_a_percentile_cap_is_taken_over_the_donors_of_all_arms():
    y = np.zeros(25_000)
    y[:101] = np.arange(1, 102)
    _, capped = analysis(np.arange(25_000) % 2, y, amount_cap="99%", estimators="dim").estimates
    assert capped.cap == 100
    assert capped.effect == pytest.approx((y[1::2].sum() - y[::2].sum() + 1) / 12_500)


def test_too_few_users_for_the_covariates_leave_the_cross_fitted_estimators():
    random = np.random.default_rng(4)
    arm, x = np.arange(80) % 2, random.normal(size=(100, 80))
    found = estimates(arm, 5 + x[0] + random.normal(size=80), *x)
    assert found["ols_adj"].effect is None and "users in each arm" in found["ols_int"].reason
    assert all(found[name].ci_low < 0 < found[name].ci_high for name in ("did", "mlrate"))
    assert recommended(found) == "dim"


def test_what_cannot_be_computed_is_none_with_a_reason(sample):
    arm, y, x = sample
    perfect, nothing = estimates(arm, y - arm, y - arm), estimates(arm, 0 * y + 0.1, *x)
    assert all(perfect[name].std_error is None and perfect[name].reason for name in ADJUSTED)
    assert perfect["dim"].std_error and recommended(perfect) == "dim"
    assert all(each.effect is None and each.reason for each in nothing.values())
    for zero in estimates(arm, arm * (y > 25), *x).values():
        assert zero.p_value < 1e-9 and zero.lift is None and zero.reason
    steady = estimates(arm, 0.1 + 0.2 * arm)["dim"]
    assert steady.effect == pytest.approx(0.2) and steady.std_error is None and steady.reason
    assert "2 users" in estimates([0, 0, 1], [1, 2, 3])["dim"].reason


def test_extreme_numbers_keep_their_digits():
    near = estimates(np.repeat([0, 1], 4), 1e9 + np.array([0, 1, 0, 1, 1, 2, 1, 2]))["dim"]
    assert (near.effect, near.std_error) == pytest.approx((1, np.sqrt(2 / 12)), rel=1e-12)
    gave = np.zeros((2, 10_000_000), bool)
    gave[0, :1000] = gave[1, :2000] = True
    rare = estimates(np.repeat(np.int8([0, 1]), 10_000_000), gave.ravel())["dim"]
    assert rare.effect / rare.std_error == pytest.approx(18.26, abs=0.005)
    assert 1e-74 < rare.p_value < 3e-74


def test_dollars_and_cents_give_the_same_lift(sample):
    arm, y, x = sample
    dollars, cents = estimates(arm, y, *x), estimates(arm, 100 * y, *100 * x)
    for name, each in dollars.items():
        expected = each.lift, each.lift_low, each.std_error * 100
        assert (cents[name].lift, cents[name].lift_low, cents[name].std_error) == pytest.approx(
            expected
        )


def test_p_values_have_holms_correction_across_treatments():
    random = np.random.default_rng(2)
    arm = random.integers(4, size=4000)
    found = analysis(arm, random.normal(size=4000) + 0.04 * arm, estimators="dim").estimates
    expected = multipletests([each.p_uncorrected for each in found], method="holm")[1]
    assert [each.p_value for each in found] == pytest.approx(expected)


def test_the_recommendation_does_not_follow_the_effect(sample):
    arm, y, x = sample
    assert {recommended(estimates(arm, y + shift * arm, *x)) for shift in (-9, -1, 9)} == {"mlrate"}
    assert recommended(estimates(arm, y)) == "dim"
    assert recommended(estimates(arm, y, *x, estimators=["did", "cuped", "dim"])) == "cuped"


def test_a_covariate_that_the_banner_changed_is_warned_of_and_not_relied_on(sample):
    arm, y, x = sample
    assert check(analysis(arm, y, *x), "covariate_balance").status == "ok"
    found = analysis(arm, y, x[0], x[1] + 0.3 * arm)
    assert "differ in x1 by" in check(found, "covariate_balance").message
    assert [each.estimator for each in found.estimates if each.recommended] == ["dim"]
    copied = estimates(arm, y, x[0], 1 - arm)
    assert all("give away each user's arm" in copied[name].reason for name in ADJUSTED)


def test_one_marked_user_in_a_small_arm_is_no_imbalance(sample):
    _, y, _ = sample
    found = analysis(1 * (np.arange(3000) < 60), y, np.arange(3000) == 0, estimators="dim")
    assert check(found, "covariate_balance").status == "ok"


@pytest.mark.parametrize("file", ["karlan_list_2007.csv", "hillstrom.csv", "homepage_actions.csv"])
def test_real_tables_give_the_reference_answers(shared, file):
    reference = json.loads(shared("data/reference.json").read_text())["files"][file]
    table = pd.read_csv(shared(f"data/{file}"))
    if "action" in table:
        clicks = table.assign(clicked=table.action == "click").groupby(["id", "group"])
        table = clicks.clicked.max().reset_index()
    for case in reference["analyses"].values():
        for outcome in case["outcomes"]:
            cuped = next(iter(case["comparisons"].values()))[outcome]["cuped"]
            found = monitor.analyze(
                table,
                arm=case["arm_column"],
                control=case["control"],
                outcome=outcome,
                covariates=[cuped["covariate"], *case["covariates"]] if cuped else [],
                estimators=LINEAR,
            )
            assert len(found.estimates) == 4 * len(case["comparisons"])
            for each in found.estimates:
                expected = case["comparisons"][each.arm][outcome][REFERENCE[each.estimator]]
                if expected is None:
                    assert each.effect is None and each.reason
                    continue
                assert each.effect == pytest.approx(expected["estimate"], rel=1e-8)
                assert each.std_error == pytest.approx(expected["se"], rel=0.02)


def test_a_closed_experiment_gives_the_reference_answers_a_cap_and_segments(shared, tmp_path):
    reference = json.loads(shared("data/reference.json").read_text())
    case = reference["files"]["hillstrom.csv"]["analyses"]["with_categoricals"]
    arms = [case["control"], *case["comparisons"]]
    covariates = list(dict.fromkeys(["history", *case["covariates"]]))
    shared_keys = {"segments": ["history_segment", "mens"], "amount_cap": "90%"}
    spec = {"name": "mail", "arms": arms, "covariates": covariates, **shared_keys}
    table = shared("data/hillstrom.csv")
    columns = {"arm": "segment", "converted": "conversion", "amount": "spend"}
    monitor.simulate(spec, table=table, to=tmp_path / "log", **columns)

    result = monitor.replay(spec, tmp_path / "log", complete=True, keep_going=True)

    assert len(result.estimates) == 3 * 2 * 6
    for found in result.estimates:
        if found.estimator in REFERENCE and not found.cap:
            answers = case["comparisons"][found.arm][found.metric.replace("amount", "spend")]
            expected = answers[REFERENCE[found.estimator]]
            assert found.effect == pytest.approx(expected["estimate"], rel=1e-8)
            assert found.std_error == pytest.approx(expected["se"], rel=0.02)
    data = pd.read_csv(table)
    data["amount_capped"] = data.spend.clip(upper=data.spend[data.spend > 0].quantile(0.9))
    assert len(result.segments) == 3 * 2 * 2
    for each in result.segments:
        outcome = {"amount": "spend"}.get(each.metric, each.metric)
        means = (
            data.groupby([data[each.covariate].astype(str), "segment"])[outcome].mean().unstack()
        )
        expected = means[each.arm] - means[arms[0]]
        found = {level.level: level.effect for level in each.levels if level.effect is not None}
        assert len(found) > 1 and found == pytest.approx(expected[list(found)].to_dict())


def test_a_close_whose_impressions_wait_on_disk_gives_the_same_answer(tmp_path, monkeypatch):
    spec = {"name": "x", "arms": ["A", "B"], "covariates": ["last_gift", "country"]}
    monitor.simulate(spec, to=tmp_path / "log", rate=0.2, users=3000)
    expected = monitor.replay(spec, tmp_path / "log", complete=True)
    monkeypatch.setattr(documents, "BLOCK_BYTES", 100_000)
    monkeypatch.setattr(shelf, "MEMORY_BYTES", 100_000)
    monkeypatch.setattr(shelf, "SHARE_ROWS", 1000)
    assert monitor.replay(spec, tmp_path / "log", complete=True).estimates == expected.estimates


def test_reshuffled_real_data_is_seldom_significant(shared):
    data, random = pd.read_csv(shared("data/karlan_list_2007.csv")), np.random.default_rng(5)
    data = pd.concat([data[data.gave == 1], data[data.gave == 0].sample(3000, random_state=0)])
    covariates = data[["HPA", "freq", "couple", "female"]].to_numpy().T
    p_values = [
        [
            e.p_value
            for e in analysis(
                random.permutation(data.treatment), data.amount.to_numpy(), *covariates
            ).estimates
        ]
        for _ in range(60)
    ]
    assert all(stats.kstest(column, "uniform").pvalue > 0.01 for column in np.transpose(p_values))
