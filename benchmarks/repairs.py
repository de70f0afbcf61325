"""Measure the repairs: on real forecasts beside the peers, for harm, and for their guarantee.

    python benchmarks/repairs.py [files] [harm] [guarantee] [--data FOLDER] [--runs N] [--rows N]...
        [--only TEXT]

`files` needs the packages in benchmarks/requirements.txt, and a folder with the public forecast
files below. The exit code is 1 if a figure misses its target.

- ResNet-110: Hollemans, hollance/reliability-diagrams. Fitted on even rows, tested on odd ones.
- CIFAR-10: Northcutt, Athalye and Mueller, cleanlab/label-errors; labels by Krizhevsky et al. Even
  and odd rows.
- HPC jobs: Kuhn and Johnson, R package yardstick. Even and odd rows.
- Innsbruck rain: Messner, Zeileis and Stauffer, R package crch. Fitted to November 2004, tested
  from 2005; square roots, a floor of 0, and no rows of zero spread.
- Pacific Northwest temperature: Fraley, Raftery, Sloughter and Gneiting, R package ensembleBMA.
  Tested from 21 January 2004, and clustered by date.
- Soundings: five small networks, made for this project, on simulated magnetotelluric soundings.
  Fitted on 1,000, tested on 2,000. "Before" is `ConformalPredictor`.
- Flights: gradient boosting on R package nycflights13 (US Bureau of Transportation Statistics).
  Tested from May 2013.
"""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import softmax

import howsure
from howsure import scores

LEVEL = 0.9
NEW_ROWS = 2_000
MIDPOINTS = (np.arange(500) + 0.5) / 500


class Line(NamedTuple):
    cells: list[str]
    met: bool


def judged(title: str, before: str, ours: float, most: float, method: str, peers: str) -> Line:
    return Line([title, before, f"{ours:.4f}", method, f"{most:g}", peers], ours <= most)


def stored_classifier(classes: int) -> Any:
    """A fitted model whose input is its own probabilities, as scikit-learn's calibrators need."""
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.frozen import FrozenEstimator

    class Stored(ClassifierMixin, BaseEstimator):
        def fit(self, X: Any, y: Any) -> Any:
            self.classes_ = np.arange(classes)
            return self

        def predict_proba(self, X: Any) -> Any:
            return X

        def predict(self, X: Any) -> Any:
            return X.argmax(axis=1)

    return FrozenEstimator(Stored().fit(None, None))


def scikit_learn(probs: np.ndarray, index: np.ndarray, score: Callable[[Any], float]) -> str:
    from sklearn.calibration import CalibratedClassifierCV

    score_by_method = {}
    for method in ("sigmoid", "isotonic", "temperature"):
        model = CalibratedClassifierCV(stored_classifier(probs.shape[1]), method=method)
        score_by_method[method] = score(
            model.fit(probs[::2], index[::2]).predict_proba(probs[1::2])
        )
    best = min(score_by_method, key=score_by_method.__getitem__)
    return f"scikit-learn, best of three: {score_by_method[best]:.4f} ({best})"


def confidences(folder: Path) -> Line:
    table = pl.read_csv(folder / "resnet110_confidence.csv")
    prob, outcome = table["confidence"].to_numpy(), table["correct"].to_numpy()
    repair = howsure.fit(outcome=outcome[::2], prob=prob[::2])

    def brier(values: np.ndarray) -> float:
        return howsure.brier_score(values, outcome[1::2])

    peers = scikit_learn(np.column_stack([1 - prob, prob]), outcome, lambda p: brier(p[:, 1]))
    ours = brier(repair.probabilities(prob=prob[1::2]))
    return judged(
        "ResNet-110, Brier", f"{brier(prob[1::2]):.4f}", ours, 0.0426, repair.method, peers
    )


def classes(title: str, table: pl.DataFrame, outcome: str, columns: list[str], most: float) -> Line:
    repair = howsure.fit(table[::2], outcome=outcome, classes=columns)
    probs = table[columns].to_numpy()
    probs = probs / probs.sum(axis=1, keepdims=True)
    index = np.array([repair.classes.index(str(label)) for label in table[outcome]])

    def log_loss(values: np.ndarray) -> float:
        with np.errstate(divide="ignore"):
            return float(-np.log(values[np.arange(len(values)), index[1::2]]).mean())

    ours, peers = log_loss(repair.probabilities(table[1::2])), scikit_learn(probs, index, log_loss)
    return judged(title, f"{log_loss(probs[1::2]):.4f}", ours, most, repair.method, peers)


def ensemble(
    title: str, old: pl.DataFrame, new: pl.DataFrame, columns: list[str], most: float, **roles: Any
) -> Line:
    from crepes import ConformalPredictiveSystem

    repair = howsure.fit(old, members=columns, **roles)
    past, members = old[columns].to_numpy(), new[columns].to_numpy()

    def crps(values: np.ndarray) -> float:
        return float(scores.crps_ensemble(values, new[roles["outcome"]].to_numpy()).mean())

    residuals, peer_scores = old[roles["outcome"]].to_numpy() - past.mean(axis=1), []
    for sigmas in ((None, None), (past.std(axis=1), members.std(axis=1))):
        system = ConformalPredictiveSystem().fit(residuals, sigmas=sigmas[0])
        quantiles = system.predict_percentiles(
            members.mean(axis=1),
            sigmas=sigmas[1],
            lower_percentiles=list(100 * MIDPOINTS),
            y_min=roles.get("floor", -np.inf),
        )
        peer_scores.append(crps(quantiles))
    peers = f"crepes, best of plain and normalised: {min(peer_scores):.4f}"
    ours = crps(repair.quantiles(new, MIDPOINTS))
    return judged(title, f"{crps(members):.4f}", ours, most, repair.method, peers)


def rain(folder: Path) -> Line:
    table = pl.read_csv(folder / "rain_innsbruck.csv", infer_schema_length=None)
    columns = table.columns[2:]
    table = table.with_columns(pl.exclude("date").sqrt())
    table = table.filter(pl.min_horizontal(columns) < pl.max_horizontal(columns))
    old, new = table.filter(pl.col("date") <= "2004-11-30"), table.filter(pl.col("date") >= "2005")
    return ensemble("Innsbruck rain, CRPS", old, new, columns, 0.9, outcome="rain", floor=0)


def temperature(folder: Path) -> Line:
    table = pl.read_csv(folder / "temp_pacific_northwest.csv", infer_schema_length=None)
    early = pl.col("date") < 2004012100
    old, new, columns = table.filter(early), table.filter(~early), table.columns[:8]
    title = "Pacific Northwest temperature, CRPS"
    return ensemble(title, old, new, columns, 1.6, outcome="observation", cluster="date")


def soundings(folder: Path) -> Line:
    from crepes import ConformalRegressor

    table = pl.read_csv(folder / "soundings.csv")
    old, new = (table.filter(split=split) for split in ("fit", "test"))
    outputs = [name for name in table.columns[1:] if "_" not in name]
    repair = howsure.fit(old, outcome=outputs, members="{}_m*")

    def moments(rows: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        members = np.stack([rows.select(f"^{name}_m.*$").to_numpy() for name in outputs], axis=1)
        return members.mean(axis=2), members.std(axis=2, ddof=1)

    def band(lower: np.ndarray, upper: np.ndarray) -> tuple[float, float]:
        inside = (lower <= new[outputs].to_numpy()) & (new[outputs].to_numpy() <= upper)
        return np.exp(np.log((upper - lower).mean(axis=0)).mean()), inside.all(axis=1).mean()

    class Stored:
        predict_with_uncertainty = staticmethod(moments)

    plain = howsure.ConformalPredictor(Stored()).calibrate(old, old[outputs].to_numpy())
    residuals = old[outputs].to_numpy() - moments(old)[0]
    peer_intervals = [
        ConformalRegressor()
        .fit(output_residuals)
        .predict_int(center, confidence=1 - (1 - LEVEL) / len(outputs))
        for output_residuals, center in zip(residuals.T, moments(new)[0].T, strict=True)
    ]
    width, coverage = band(*repair.intervals(new, joint=True)[1:])
    described = "{:.1f}, covering {:.1%}".format
    cells = [
        "Soundings, joint 90% width",
        described(*band(*plain.predict_intervals(new)[1:])),
        described(width, coverage),
        repair.method,
        "27.6, covering 87 to 93%",
        f"crepes with Bonferroni: {described(*band(*np.transpose(peer_intervals)))}",
    ]
    return Line(cells, width <= 27.6 and 0.87 <= coverage <= 0.93)


def flights(folder: Path) -> Line:
    from mapie.regression import ConformalizedQuantileRegressor
    from sklearn.linear_model import LinearRegression

    table = pl.read_csv(folder / "flights.csv", null_values="NA").drop_nulls("delay")
    early = pl.col("time") < "2013-05"
    old, new = table.filter(early), table.filter(~early)
    repair = howsure.fit(old, outcome="delay", lower="lower", upper="upper", level=LEVEL)

    def coverage(lower: np.ndarray, upper: np.ndarray) -> float:
        return float(
            np.mean((lower <= new["delay"].to_numpy()) & (new["delay"].to_numpy() <= upper))
        )

    past, stated = (rows["lower", "upper"].to_numpy() for rows in (old, new))
    stored = [LinearRegression().fit(past, past @ mix) for mix in ([1, 0], [0, 1], [0.5, 0.5])]
    peer = ConformalizedQuantileRegressor(stored, confidence_level=LEVEL, prefit=True)
    theirs = peer.conformalize(past, old["delay"].to_numpy()).predict_interval(stated)[1][:, :, 0]
    ours = coverage(*repair.intervals(new)[1:])
    cells = ["Flights, 90% coverage", f"{coverage(*stated.T):.1%}", f"{ours:.1%}", repair.method]
    return Line([*cells, "88 to 92%", f"MAPIE: {coverage(*theirs.T):.1%}"], 0.88 <= ours <= 0.92)


def files(options: argparse.Namespace) -> Iterator[Line]:
    folder = options.data
    yield Line(["Forecasts", "Before", "After", "Chosen", "Target", "Peers"], True)
    yield confidences(folder)
    cifar = pl.read_csv(folder / "cifar10_probs.csv")
    yield classes("CIFAR-10, log loss", cifar, "label", cifar.columns[1:], 0.216)
    jobs = pl.read_csv(folder / "hpc_cv_multiclass.csv")
    yield classes("HPC jobs, log loss", jobs, "obs", ["VF", "F", "M", "L"], 0.748)
    yield from (measure(folder) for measure in (rain, temperature, soundings, flights))


def harm(options: argparse.Namespace) -> Iterator[Line]:
    yield Line(["Calibrated rows", "Runs", "Left as they are", "Mean rise in Brier"], True)
    runs = options.runs or 200
    for rows in (200, 2_000):
        rises = []
        for seed in range(runs):
            random = np.random.default_rng([rows, seed])
            prob, new = random.beta(2, 2, rows), random.beta(2, 2, 5 * NEW_ROWS)
            repair = howsure.fit(outcome=random.random(rows) < prob, prob=prob)
            # Where `new` is the true probability, this is the expected rise, with no noise in it.
            rises.append(np.mean(np.square(repair.probabilities(prob=new) - new)))
        cells = [f"{rows:,}", str(runs), f"{np.mean(np.equal(rises, 0)):.1%}"]
        yield Line([*cells, f"{np.mean(rises):.6f}"], np.mean(rises) < 0.001)


Draw = Callable[[np.random.Generator, int, float], dict[str, Any]]


def normal(random: np.random.Generator, rows: int, off: float, outputs: int = 1) -> dict[str, Any]:
    """With `off` 0 the forecast is right. At 1 it is biased, skewed and four times too sure."""
    shape = (rows, outputs)
    mean, sd = (
        random.normal(0, 2, shape),
        random.uniform(0.5, 2, shape) * 10.0 ** np.arange(outputs),
    )
    shared = random.normal(size=(rows, 1))
    z = 0.6 * shared + 0.8 * random.normal(size=shape)
    error = sd * (1 + 3 * off) * (z + off * (z * z - 1) / 3) + off * (2 + mean / 2)
    return {"outcome": mean + error, "mean": mean, "sd": sd}


def interval(random: np.random.Generator, rows: int, off: float) -> dict[str, Any]:
    drawn = normal(random, rows, off)
    mean, half = drawn["mean"], 1.6448536 * drawn["sd"]
    return {"outcome": drawn["outcome"], "lower": mean - half, "upper": mean + half}


def members(random: np.random.Generator, rows: int, off: float) -> dict[str, Any]:
    drawn = normal(random, rows, off)
    spread = drawn["sd"] * random.normal(size=(rows, 20))
    return {"outcome": drawn["outcome"][:, 0], "members": drawn["mean"] + spread}


def clustered(random: np.random.Generator, rows: int, off: float) -> dict[str, Any]:
    """Clusters of five rows, which share a third of their errors' variance."""
    drawn, cluster = normal(random, rows, off), np.arange(rows) // 5
    error = drawn["outcome"] - drawn["mean"]
    shock = drawn["sd"] * (1 + 3 * off) * random.normal(size=(rows, 1))[cluster]
    outcome = drawn["mean"] + np.sqrt(2 / 3) * error + np.sqrt(1 / 3) * shock
    return drawn | {"outcome": outcome, "cluster": cluster}


def timed(random: np.random.Generator, rows: int, off: float) -> dict[str, Any]:
    """The same, where each five rows are consecutive in time."""
    drawn = clustered(random, rows, off)
    del drawn["cluster"]
    return drawn | {"time": np.arange(rows)}


def labels(random: np.random.Generator, rows: int, off: float) -> dict[str, Any]:
    logits = random.normal(size=(rows, 5))
    outcome = np.argmax(logits + random.gumbel(size=logits.shape), axis=1)
    stated = softmax(logits * (1 + 3 * off) + off * np.arange(5), axis=1)
    return {"outcome": outcome, "classes": stated}


def covered(draw: Draw, rows: int, off: float, seed: int, groups: int) -> np.ndarray:
    """The coverage on new rows, for each group. The last group is off, and the others are not."""
    random = np.random.default_rng([rows, round(off * 100), seed])

    def table(size: int) -> dict[str, Any]:
        drawn = [draw(random, size, off * (group == groups - 1)) for group in range(groups)]
        joined = {role: np.concatenate([sample[role] for sample in drawn]) for role in drawn[0]}
        return joined | ({"by": np.repeat(np.arange(groups), size)} if groups > 1 else {})

    repair, new = howsure.fit(level=LEVEL, **table(rows)), table(NEW_ROWS)
    outcome = new.pop("outcome")
    new = {role: values for role, values in new.items() if role not in ("cluster", "time")}
    if "classes" in new:
        inside = repair.sets(allow_empty=True, **new)[np.arange(len(outcome)), outcome]
    else:
        lower, upper = (
            end.reshape(outcome.shape) for end in repair.intervals(joint=True, **new)[1:]
        )
        inside = ((lower <= outcome) & (outcome <= upper)).reshape(len(outcome), -1).all(axis=1)
    has_own_repair = [
        groups == 1 or (None, (str(group),)) in repair.fitted.by_key for group in range(groups)
    ]
    return np.where(has_own_repair, inside.reshape(groups, -1).mean(axis=1), np.nan)


def guarantee(options: argparse.Namespace) -> Iterator[Line]:
    yield Line(["Coverage at 90%", "Rows", "Right", "Slightly off", "Far off", "Error"], True)
    cases: dict[str, tuple[Draw, int]] = {
        "Intervals from mean and sd": (normal, 1),
        "Intervals from intervals": (interval, 1),
        "Intervals from 20 members": (members, 1),
        "Joint bands, 3 outputs": (lambda *given: normal(*given, outputs=3), 1),
        "Sets, 5 classes": (labels, 1),
        "Intervals, the lower of 2 groups": (normal, 2),
        "Intervals, clusters of 5 rows": (clustered, 1),
        "Intervals, errors linked in time": (timed, 1),
    }
    runs = options.runs or 500
    for title, (draw, groups) in cases.items():
        if options.only not in title:
            continue
        for rows in options.rows:
            cells, errors, met = [], [], True
            for off in (0, 0.1, 1):
                coverages = np.array(
                    [covered(draw, rows, off, seed, groups) for seed in range(runs)]
                )
                mean, error = (
                    np.nanmean(coverages, axis=0),
                    np.nanstd(coverages, axis=0) / np.sqrt(runs),
                )
                tight = rows < 2_000 or draw is labels or mean.max() <= LEVEL + 0.015
                met &= bool((mean >= LEVEL - np.maximum(3 * error, 0.005)).all() and tight)
                cells.append(f"{mean.min():.2%}")
                errors.append(error.max())
            yield Line([title, f"{rows:,}", *cells, f"±{100 * max(errors):.2f}"], met)


def main() -> int:
    tables = {table.__name__: table for table in (files, harm, guarantee)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of: {', '.join(tables)}")
    parser.add_argument("--data", type=Path, help="the folder of forecast files")
    parser.add_argument("--runs", type=int, help="fewer runs of each simulation")
    parser.add_argument("--only", default="", help="the guarantee's cases with this in their title")
    parser.add_argument("--rows", type=int, nargs="+", default=[30, 200, 2_000])
    options = parser.parse_args()
    wanted = options.tables or [name for name in tables if options.data or name != "files"]
    if set(wanted) - set(tables) or ("files" in wanted and not options.data):
        parser.error(f"choose from {', '.join(tables)}; files needs --data")
    warnings.simplefilter("ignore", howsure.HowsureWarning)
    return print_tables(tables[name](options) for name in wanted)


def print_tables(tables: Iterable[Iterable[Line]]) -> int:
    """The exit code: 1 if a line missed its target."""
    all_met = True
    for table in tables:
        for index, (cells, met) in enumerate(table):
            print(f"| {' | '.join(cells)}{'' if met else ' (missed)'} |", flush=True)
            if index == 0:
                print("| --- " * len(cells) + "|")
            all_met &= met
        print()
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
