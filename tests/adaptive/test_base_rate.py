"""Probabilities at a stated base rate, and probabilities that follow their outcomes."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit, softmax

import howsure
from howsure.cli.main import main
from howsure.tables import batches

pytestmark = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")


def rows(count, seed=0, shift=0.0, per_day=50):
    """`shift` is added to the true logit of the event, and of the class a."""
    random = np.random.default_rng(seed)
    logits = random.normal(0, 1.2, (count, 3))
    truth = softmax(logits + np.multiply.outer(shift, [1, 0, 0]), axis=1)
    drawn = (random.random((count, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    stated = softmax(logits, axis=1)
    return pl.DataFrame(
        {
            "day": np.arange(count) // per_day,
            "site": np.array(["east", "west"])[np.arange(count) % 2],
            "w": random.uniform(0.5, 2, count),
            "p": stated[:, 0],
            "y": np.where(drawn == 0, "spam", "ham"),
            "class": np.array(list("abc"))[drawn],
            **dict(zip("abc", stated.T, strict=True)),
        }
    )


ROLES = {
    "event": {"prob": "p", "outcome": "y", "positive": "spam", "method": "none"},
    "classes": {"classes": ["a", "b", "c"], "outcome": "class", "method": "conformal"},
}
EVENT, CLASSES = (howsure.fit(rows(500, 9), **roles) for roles in ROLES.values())
NEW = rows(2000, shift=1.0)


class TestStated:
    def test_every_logit_moves_alike_until_the_mean_is_the_rate(self):
        probs = EVENT.probabilities(NEW, base_rate=0.01)
        assert probs.mean() == pytest.approx(0.01)
        assert np.ptp(logit(probs) - logit(EVENT.probabilities(NEW))) < 1e-9

    def test_a_rate_that_the_forecasts_already_show_changes_nothing(self):
        high = NEW.filter(pl.col("p") > 0.5)
        plain = EVENT.probabilities(high)
        np.testing.assert_allclose(EVENT.probabilities(high, base_rate=plain.mean()), plain)

    def test_classes_that_are_not_named_keep_their_ratio(self):
        probs, plain = (CLASSES.probabilities(NEW, base_rate=rate) for rate in ({"b": 0.7}, None))
        assert probs[:, 1].mean() == pytest.approx(0.7)
        np.testing.assert_allclose(probs[:, 0] / probs[:, 2], plain[:, 0] / plain[:, 2])
        shares = {"c": 0.1, "a": 0.6, "b": 0.3}
        means = CLASSES.probabilities(NEW, base_rate=shares).mean(axis=0)
        np.testing.assert_allclose(means, [0.6, 0.3, 0.1])

    def test_a_streamed_table_is_one_batch_and_each_model_has_the_rate(self, monkeypatch):
        repair = howsure.fit(rows(500, 9), model="site", **ROLES["event"])
        table = NEW.sort("p").with_columns(p=pl.when(pl.col("w") > 0.6).then("p"))
        monkeypatch.setattr(batches, "BATCH_ROWS", 300)
        applied = repair.apply(table, base_rate=0.2)
        means = applied.group_by("site").agg(pl.col("p_repaired").mean())["p_repaired"]
        np.testing.assert_allclose(means, 0.2)
        np.testing.assert_allclose(
            applied["p_repaired"], repair.probabilities(table, base_rate=0.2)
        )

    def test_sets_hold_the_new_top_class_and_are_not_promised(self):
        with pytest.warns(howsure.HowsureWarning, match="only at the fitted base rate"):
            applied = CLASSES.apply(NEW, base_rate={"c": 0.9}, level=0.5)
        on_top = applied.filter(pl.col("c_repaired") > 0.5)
        assert on_top["prediction_set"].str.contains("c").all()

    def test_few_rows_get_a_warning(self):
        with pytest.warns(howsure.HowsureWarning, match="just 1 row"):
            EVENT.probabilities(prob=0.9, base_rate=0.1)

    @pytest.mark.parametrize(
        ("repair", "options", "message"),
        [
            (EVENT, {"base_rate": 1}, "between 0 and 1"),
            (EVENT, {"base_rate": {"spam": 0.1}}, "between 0 and 1"),
            (EVENT, {"base_rate": 0.1, "adapt": True, "delay": 1}, "Give one"),
            (CLASSES, {"base_rate": 0.1}, "CLASS=SHARE"),
            (CLASSES, {"base_rate": {"d": 0.1}}, "no class 'd'"),
            (CLASSES, {"base_rate": ["a=0.1", "a=0.2"]}, "twice"),
            (CLASSES, {"base_rate": {"a": 0.6, "b": 0.6}}, "add up to 120%"),
            (CLASSES, {"base_rate": dict.fromkeys("abc", 0.2)}, "add up to 60%"),
        ],
    )
    def test_bad_rates_are_refused(self, repair, options, message):
        with pytest.raises(howsure.InputError, match=message):
            repair.apply(NEW, **options)

    def test_a_rate_out_of_reach_is_refused(self):
        with pytest.raises(howsure.InputError, match="No rescaling reaches"):
            EVENT.probabilities(prob=[0.0] * 90 + [0.5] * 10, base_rate=0.5)

    def test_the_command(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        CLASSES.save("repair.json")
        NEW.write_csv("new.csv")
        rates = ["--base-rate", "a=0.5", "--base-rate", "b=0.4"]
        assert not main(["apply", "repair.json", "new.csv", "-o", "out.csv", *rates])
        assert pl.read_csv("out.csv")["c_repaired"].mean() == pytest.approx(0.1)


def adapted(repair, log, delay=1):
    applied = repair.apply(log, adapt=True, delay=delay, time="day")
    return applied.select("^.*_repaired$").to_numpy()


class TestAdapting:
    def test_the_first_step_is_an_intercept_with_a_normal_prior(self):
        log = rows(200, shift=1.0, per_day=100)
        stated, happened = logit(log["p"].to_numpy()), (log["y"] == "spam").to_numpy()

        def penalised_loss(intercept):
            logits = stated[:100] + intercept
            return np.logaddexp(0, logits).sum() - logits @ happened[:100] + intercept**2 / 0.32

        expected = expit(stated + minimize_scalar(penalised_loss).x * (np.arange(200) >= 100))
        np.testing.assert_allclose(adapted(EVENT, log)[:, 0], expected, 1e-6)

    @pytest.mark.parametrize("per_day", [1, 1000])
    @pytest.mark.parametrize("repair", [EVENT, CLASSES])
    def test_it_follows_a_rate_there_and_back(self, repair, per_day):
        shift = np.repeat([1.0, -1.0], 15_000)
        log = rows(len(shift), shift=shift, per_day=per_day)
        moved = logit(adapted(repair, log)[:, 0]) - logit(log["p"].to_numpy())
        assert moved[10_000:15_000].mean() == pytest.approx(1, abs=0.15)
        assert moved[-3000:].mean() == pytest.approx(-1, abs=0.2)

    def test_no_row_uses_an_outcome_that_was_not_due(self):
        spoiled = NEW.with_columns(y=pl.when(pl.col("day") < 20).then("y").otherwise(pl.lit("ham")))
        before, after = (adapted(EVENT, log, delay=5)[:, 0] for log in (NEW, spoiled))
        np.testing.assert_array_equal(before[: 25 * 50], after[: 25 * 50])
        assert (before[25 * 50 :] > after[25 * 50 :]).all()

    def test_the_order_of_the_rows_and_of_batches_does_not_matter(self, monkeypatch):
        expected = adapted(CLASSES, NEW)
        monkeypatch.setattr(batches, "BATCH_ROWS", 300)
        np.testing.assert_allclose(adapted(CLASSES, NEW.reverse())[::-1], expected)

    def test_a_log_with_no_outcome_is_refused(self):
        with pytest.raises(howsure.InputError, match="nothing to adapt from"):
            adapted(EVENT, NEW, delay=100)


class TestLive:
    @pytest.mark.parametrize("kind", ROLES)
    def test_it_equals_the_replay_across_a_save(self, kind, tmp_path):
        roles, path = ROLES[kind], tmp_path / "live.json"
        repair = howsure.fit(rows(500, 9), by="site", weight="w", **roles)
        log = rows(200, shift=1.0, per_day=3)
        log = log.with_columns(pl.when(pl.col("w") > 0.7).then(roles["outcome"]))
        live, issued = howsure.AdaptiveProbabilities(repair, delay=2), []
        for number, row in enumerate(log.iter_rows(named=True)):
            issued.append(live.probability(row, time=row["day"], weight=row["w"]))
            if number >= 2:
                live.report(number - 2, log[roles["outcome"]][number - 2])
            if number == 150:
                live.save(path)
                live = howsure.AdaptiveProbabilities.load(path)
        probs = np.array([forecast.probability for forecast in issued]).reshape(len(log), -1)
        np.testing.assert_allclose(probs, adapted(repair, log, delay=2))
        assert live.pending == [198, 199]
        assert json.loads(path.read_text())["format"] == 3

    def test_a_changed_state_is_refused(self, tmp_path):
        live, path = howsure.AdaptiveProbabilities(EVENT, delay=1), tmp_path / "live.json"
        live.probability(time=0, prob=0.25)
        live.save(path)
        saved = json.loads(path.read_text())
        saved["streams"][0]["trackers"][0]["offsets"][0] = 1.0
        path.write_text(json.dumps(saved))
        with pytest.raises(howsure.InputError, match="damaged"):
            howsure.AdaptiveProbabilities.load(path)

    def test_bad_calls_are_refused_and_lose_nothing(self):
        live = howsure.AdaptiveProbabilities(CLASSES, delay=1)
        issued = live.probability(time=5, classes=[0.2, 0.3, 0.5])
        with pytest.raises(howsure.InputError, match="'d'"):
            live.report(issued.id, "d")
        with pytest.raises(howsure.InputError, match="time order"):
            live.probability(time=4, classes=[0.2, 0.3, 0.5])
        assert live.pending == [issued.id]
        with pytest.raises(howsure.InputError, match="Use AdaptiveProbabilities"):
            howsure.AdaptiveIntervals(CLASSES, delay=1)
