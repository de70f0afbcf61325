"""Write the tables of the demo and the guides. All are simulated, each with a known fault.

Run it as `python examples/make_predictions.py [FOLDER]`.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from numpy.random import Generator, default_rng
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit, ndtri


def dates(first: str, days: int, each: int = 1) -> np.ndarray:
    return np.datetime64(first) + np.repeat(np.arange(days), each)


def happens(random: Generator, logit: np.ndarray) -> np.ndarray:
    return (random.random(len(logit)) < expit(logit)).astype(int)


def stated(logit: np.ndarray, digits: int = 2) -> np.ndarray:
    return expit(logit).round(digits).clip(10**-digits, 1 - 10**-digits)


def split(fit: int, test: int) -> list[str]:
    return ["fit"] * fit + ["test"] * test


def rain(random: Generator) -> pl.DataFrame:
    """A rain forecaster for ten stations that is surer than it should be."""
    logit = random.normal(-0.4, 1.3, 10_000)
    return pl.DataFrame(
        {
            "date": dates("2023-01-01", 1000, 10),
            "prob": stated(2 * logit, 3),
            "outcome": happens(random, logit),
        }
    )


def answers(random: Generator) -> pl.DataFrame:
    """A language model that knows which answers are shaky, and overrates them all."""
    logit = random.normal(1.4, 1.7, 5000)
    return pl.DataFrame(
        {
            "split": split(2500, 2500),
            "confidence": stated(0.8 * logit + 1.2),
            "correct": happens(random, logit),
        }
    )


def deliveries(random: Generator) -> pl.DataFrame:
    """Errors that grow with the estimate, under one width that covers 90% of all rows."""
    eta = random.uniform(20, 80, 4000).round()
    minutes = (eta * (1 + 0.15 * random.normal(size=4000))).round(1)
    margin = np.quantile(abs(minutes - eta), 0.9).round()
    columns = {"eta": eta, "lower": eta - margin, "upper": eta + margin}
    whole = {name: values.astype(int) for name, values in columns.items()}
    return pl.DataFrame({"split": split(2000, 2000), **whole, "minutes": minutes})


def returns(random: Generator) -> pl.DataFrame:
    """Daily returns in percent with moving volatility, and a normal 99% VaR that lags it."""
    days, window = 1500, 250
    variance, ret = 1.0, []
    for shock in random.standard_t(5, days + window) * np.sqrt(3 / 5):
        ret.append(np.sqrt(variance) * shock)
        variance = 0.03 + 0.12 * ret[-1] ** 2 + 0.85 * variance
    sd = np.array([np.std(ret[day : day + window]) for day in range(days)])
    return pl.DataFrame(
        {
            "date": np.busday_offset("2019-01-01", np.arange(days)),
            "ret": np.round(ret[window:], 2),
            "var": (ndtri(0.99) * sd).round(2),
        }
    )


def agents(random: Generator) -> pl.DataFrame:
    """Three agents with three seeds. Only one sees anything; another makes things up."""
    days = 500
    logit = random.normal(0, 1, days)
    market = {"day": np.arange(1, days + 1), "up": happens(random, logit)}
    views = {"humble": (0, 0.05), "erratic": (0, 1.5), "skilled": (logit, 0.1)}
    runs = [
        pl.DataFrame(
            market
            | {"agent": agent, "seed": seed, "p_up": stated(random.normal(view, noise, days))}
        )
        for agent, (view, noise) in views.items()
        for seed in (1, 2, 3)
    ]
    # In percent, and about twice as volatile as `returns`.
    size = np.abs(random.standard_t(5, days)) * 1.5 + 0.01
    ret = np.tile(np.where(market["up"], size, -size).round(2), len(runs))
    return pl.concat(runs).select("day", "agent", "seed", "p_up", "up", ret=ret).sort(pl.all())


def survey(random: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy magnetotelluric curves of a layer over a half-space, and the earths that gave them."""
    earth = random.uniform([0.5, 0.5, 100], [3, 3, 1000], (count, 3))
    omega_mu = 2 * np.pi * np.logspace(-2, 3, 10) * 4e-7 * np.pi
    top, below = (np.sqrt(1j * omega_mu * 10 ** earth[:, [layer]]) for layer in (0, 1))
    damping = np.tanh(top / 10 ** earth[:, [0]] * earth[:, [2]])
    impedance = top * (below + top * damping) / (top + below * damping)
    curves = np.hstack([np.log10(abs(impedance) ** 2 / omega_mu), np.angle(impedance)])
    return curves + random.normal(0, 0.1, curves.shape), earth


def soundings(random: Generator) -> pl.DataFrame:
    """Five networks with random hidden layers, which agree more closely than they are right."""
    (known, answer), (curves, earth) = survey(random, 4000), survey(random, 800)
    both = (np.vstack([known, curves]) - known.mean(axis=0)) / known.std(axis=0)
    estimates = []
    for _ in range(5):
        hidden = np.tanh(both @ random.normal(0, 0.2, (20, 300)) + random.normal(size=300))
        trained, new = np.split(hidden, [len(known)])
        estimates.append(
            new @ np.linalg.solve(trained.T @ trained + np.eye(300), trained.T @ answer)
        )
    columns = {"split": split(500, 300)}
    for index, name in enumerate(["rho1", "rho2", "h1"]):
        named = {name: earth} | {f"{name}_m{n}": each for n, each in enumerate(estimates, 1)}
        for column, values in named.items():
            value = values[:, index]
            columns[column] = value.round().astype(int) if name == "h1" else value.round(2)
    return pl.DataFrame(columns)


DEPTHS = np.array([0, 50, 100, 200, 400, 800, 1600, 3200])  # of each layer's top, in metres


def layered_curves(random: Generator, earth: np.ndarray) -> np.ndarray:
    """Noisy log10 apparent resistivities and phases, from each layer's log10 resistivity."""
    omega_mu = 2 * np.pi * np.logspace(-1, 3, 6) * 4e-7 * np.pi
    impedance = np.sqrt(1j * omega_mu * 10 ** earth[:, [-1]])
    for layer, thickness in reversed(list(enumerate(np.diff(DEPTHS)))):
        intrinsic = np.sqrt(1j * omega_mu * 10 ** earth[:, [layer]])
        damping = np.tanh(intrinsic / 10 ** earth[:, [layer]] * thickness)
        impedance = (
            intrinsic * (impedance + intrinsic * damping) / (intrinsic + impedance * damping)
        )
    curves = np.hstack([np.log10(abs(impedance) ** 2 / omega_mu), np.angle(impedance)])
    return curves + random.normal(0, 0.02, curves.shape)


def field_survey(random: Generator) -> dict[str, pl.DataFrame]:
    """Synthetic earths with their truth, and a profile without. From 18 to 24 km, the profile
    crosses a conductor unlike any that the four networks were trained on.
    """

    def smooth_earths(noise: np.ndarray) -> np.ndarray:
        return 2 + 0.4 * gaussian_filter1d(noise, 1, axis=1) / 0.55

    km = np.arange(120) / 4
    drift = gaussian_filter1d(random.normal(size=(len(km), len(DEPTHS))), 6, axis=0)
    field = smooth_earths(drift / drift.std())
    field[(km >= 18) & (km < 24), 4:6] = 0.3
    trained, synthetic = (smooth_earths(random.normal(size=(n, len(DEPTHS)))) for n in (150, 600))
    curves = layered_curves(random, np.vstack([trained, synthetic, field]))
    inputs = (curves - curves[:150].mean(axis=0)) / curves[:150].std(axis=0)
    columns = {
        f"{name}{n}": curves[:, start + n] for name, start in (("a", 0), ("p", 6)) for n in range(6)
    }
    for run in range(1, 5):
        hidden = np.tanh(inputs @ random.normal(0, 0.5, (12, 60)) + random.normal(size=60))
        known = hidden[:150]
        weights = np.linalg.solve(known.T @ known + 0.1 * np.eye(60), known.T @ (trained - 2))
        for depth, estimate in zip(DEPTHS, (2 + hidden @ weights).T, strict=True):
            columns[f"z{depth:04}_m{run}"] = estimate
    table = pl.DataFrame(columns)
    truth = pl.DataFrame(synthetic, [f"z{depth:04}" for depth in DEPTHS], orient="row")
    tables = {
        "synthetics": table[150:750].hstack(truth),
        "profile": pl.DataFrame({"km": km}).hstack(table[750:]),
    }
    return {name: rows.select(pl.all().round(2)) for name, rows in tables.items()}


def forecasters(random: Generator) -> pl.DataFrame:
    """Two that are nearly as good as each other, one too sure, and one that knows little."""
    days = 1000
    broad, fine = random.normal(-0.4, 0.7, days), random.normal(0, 1.2, days)
    logit = broad + fine
    return pl.DataFrame(
        {
            "date": dates("2022-01-01", days),
            "rained": happens(random, logit),
            "p_ours": stated(random.normal(logit, 0.3)),
            "p_vendor": stated(random.normal(logit, 0.35)),
            "p_bold": stated(2.5 * logit),
            "p_simple": stated(0.8 * broad),
        }
    )


def service(random: Generator) -> pl.DataFrame:
    """Right 90% intervals until the errors grow on 20 May. The last outcomes are still to come."""
    date = dates("2024-02-01", 120, 20)
    eta = random.integers(30, 80, len(date))
    sd = np.where(date < np.datetime64("2024-05-20"), 1, 2) * 10 / ndtri(0.95)
    minutes = random.normal(eta, sd).round(1)
    awaited = (date > date[-1] - 2) & (random.random(len(date)) < 0.5)
    minutes[awaited] = np.nan
    columns = {"date": date, "lower": eta - 10, "upper": eta + 10, "minutes": minutes}
    return pl.DataFrame(columns, nan_to_null=True)


def houses(random: Generator) -> dict[str, pl.DataFrame]:
    """Prices in thousands. The 90% intervals are right on average, and miss for old houses on the
    coast. The last three houses are unlike any before them.
    """
    past, later = 3000, 2000
    area = random.integers(50, 200, past + later)
    age = random.integers(0, 100, past + later)
    district = random.choice(["city", "suburb", "coast"], past + later, p=[0.4, 0.35, 0.25])
    area[-3], age[-2], district[-1] = 450, 240, "port"
    estimate = 200 + 2 * area - age // 2
    old_on_coast = (age >= 60) & (district == "coast")
    price = estimate + np.where(old_on_coast, random.normal(25, 40, len(age)), 0)
    price = (price + random.normal(0, 15, len(age))).round(1)
    margin = round(np.quantile(abs(price - estimate), 0.9))
    table = pl.DataFrame(
        {
            "area": area,
            "age": age,
            "district": district,
            "lower": estimate - margin,
            "upper": estimate + margin,
            "price": price,
        }
    )
    return {"houses/past": table.head(past), "houses/later": table.tail(later)}


def orders(random: Generator) -> dict[str, pl.DataFrame]:
    """The chance that an order is returned within 30 days. The model underrates it for orders from
    adverts, which were rare until a campaign began on 20 May. The log ends on 31 May.
    """
    date = dates("2024-01-18", 135, 40)
    from_advert = random.random(len(date)) < np.where(date < np.datetime64("2024-05-20"), 0.08, 0.6)
    basket = random.lognormal(4, 0.6, len(date)).round().astype(int)
    logit = -1.4 + np.log(basket / 55) + random.normal(0, 0.7, len(date))
    table = pl.DataFrame(
        {
            "id": np.arange(1, len(date) + 1),
            "date": date,
            "source": np.where(from_advert, "advert", random.choice(["app", "web"], len(date))),
            "basket": basket,
            "p": stated(logit),
            "returned": happens(random, logit + 1.3 * from_advert),
        }
    )
    past, log = table.head(3000), table.tail(-3000)
    return {
        "orders/past": past,
        "orders/log": log.drop("returned"),
        "orders/outcomes": log.select("id", "returned"),
    }


def versions(random: Generator) -> pl.DataFrame:
    """A churn model in use, and three candidates: a better one, one too sure, and one that is
    calibrated but has lost an input.
    """
    old, shared, new = (random.normal(0, sd, 5000) for sd in (1.0, 0.7, 0.7))
    logit = -1 + old + shared + new
    # Averaging over an unknown normal term shrinks a logit by about 1 / sqrt(1 + pi variance / 8).
    return pl.DataFrame(
        {
            "churned": happens(random, logit),
            "current": stated(0.92 * (logit - new)),
            "better": stated(logit),
            "bold": stated(1.6 * logit),
            "weaker": stated(0.8 * (shared - 1)),
        }
    )


def hub(random: Generator) -> dict[str, pl.DataFrame]:
    """A team's weekly quantiles, which are half as wide as they should be, and its next round."""
    weeks, places = np.datetime64("2023-01-07") + 7 * np.arange(81), 6
    usual = random.uniform(4, 6, places) + np.sin(np.arange(len(weeks)) / 8)[:, None]
    tasks = pl.DataFrame(
        {
            "reference_date": np.repeat(weeks - 7, places),
            "target": "wk inc flu hosp",
            "horizon": 1,
            "location": [f"{place + 1:02}" for place in range(places)] * len(weeks),
            "target_end_date": np.repeat(weeks, places),
        }
    )
    stated = {("mean", "NA"): 0.1} | {
        ("quantile", str(level)): ndtri(level) for level in (0.05, 0.25, 0.5, 0.75, 0.95)
    }
    forecasts = pl.concat(
        tasks.with_columns(
            output_type=pl.lit(output_type),
            output_type_id=pl.lit(level),
            value=np.exp(usual + 0.15 * z).ravel().round(1),
        )
        for (output_type, level), z in stated.items()
    ).sort("reference_date", "location", maintain_order=True)
    observed = np.exp(random.normal(usual, 0.3)).ravel().round().astype(int)
    outcomes = tasks.select("target", "location", "target_end_date", observation=observed)
    last_round = places * len(stated)
    return {
        "hub/model-output/team-flu/earlier-rounds": forecasts.head(-last_round),
        "hub/target-data/time-series": outcomes.head(-places),
        "hub/draft/2024-07-13-team-flu": forecasts.tail(last_round),
    }


def tables() -> dict[str, pl.DataFrame]:
    forecasts, log = rain(default_rng(1)), service(default_rng(1))
    return (
        hub(default_rng(1))
        | field_survey(default_rng(1))
        | houses(default_rng(1))
        | orders(default_rng(1))
        | {
            "predictions": forecasts.head(3000),
            "later": forecasts.tail(-3000),
            "healthy": log.head(1800),
            "log": log.tail(-1800),
        }
        | {
            simulate.__name__: simulate(default_rng(1))
            for simulate in (answers, deliveries, returns, agents, soundings, forecasters, versions)
        }
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    for name, table in tables().items():
        path = folder / f"{name}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        table.write_csv(path)
