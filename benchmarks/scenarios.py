"""Simulated forecasts whose truth is known. Each function returns the keywords of one audit."""

import numpy as np
from scipy import signal, stats
from scipy.special import expit, logit, ndtr, ndtri


def binary(random, rows, stretch=1.0):
    """True probabilities from Beta(2, 2), stated with their logits multiplied by `stretch`."""
    truth = random.beta(2, 2, rows)
    return {"outcome": random.random(rows) < truth, "prob": expit(stretch * logit(truth))}


def normal(random, rows, stated=1.0):
    mean, sd = random.normal(0, 2, rows), random.uniform(0.5, 2, rows)
    return {"outcome": random.normal(mean, sd), "mean": mean, "sd": sd * stated}


def timed(roles):
    return roles | {"time": np.arange(len(roles["outcome"]))}


def nearly_certain(random, rows):
    says_yes = random.random(rows) < 0.5
    wrong = random.random(rows) < 0.05
    return {"outcome": says_yes ^ wrong, "prob": np.where(says_yes, 0.999, 0.001)}


def understated_risk(random, rows=50_000):
    return {"outcome": random.random(rows) < 0.01, "prob": np.full(rows, 0.01 / 3)}


def bad_pocket(random, rows=100_000):
    roles, pocket = binary(random, rows), random.random(rows) < 0.08
    return {
        "outcome": np.where(pocket, random.random(rows) < 0.62, roles["outcome"]),
        "prob": np.where(pocket, 0.92, roles["prob"]),
    }


def from_shocks(random, shocks, kind):
    """Calibrated forecasts of outcomes that are driven by these standard normal shocks."""
    if kind == "binary":
        prob = random.beta(2, 2, len(shocks))
        return {"outcome": ndtr(shocks) < prob, "prob": prob}
    mean = random.normal(0, 2, len(shocks))
    if kind == "interval":
        half = ndtri(0.95)
        return {"outcome": mean + shocks, "lower": mean - half, "upper": mean + half, "level": 0.9}
    return {"outcome": mean + shocks, "mean": mean, "sd": np.ones(len(shocks))}


def clustered(random, kind, role="time", days=40, rows_per_day=200, correlation=0.4):
    day = np.repeat(np.arange(days), rows_per_day)
    shocks = np.sqrt(correlation) * random.normal(size=days)[day]
    shocks += np.sqrt(1 - correlation) * random.normal(size=len(day))
    return from_shocks(random, shocks, kind) | {role: day}


def overlapping_shocks(random, days, horizon=20):
    steps = random.normal(size=days + horizon - 1)
    return np.convolve(steps, np.ones(horizon), "valid") / np.sqrt(horizon)


def overlapping(random, kind, days):
    return timed(from_shocks(random, overlapping_shocks(random, days), kind))


def slow_forecasts(random, rows=5000, stretch=1.0, memory=0.995, horizon=1):
    """True probabilities that wander slowly, and outcomes that overlap by `horizon` rows."""
    steps = random.normal(0, (1 - memory**2) ** 0.5, rows + 2000)
    level = 0.65 * signal.lfilter([1], [1, -memory], steps)[-rows:]
    outcome = overlapping_shocks(random, rows, horizon) < level
    return timed({"outcome": outcome, "prob": expit(stretch * logit(ndtr(level)))})


def coin_on_overlapping(random, days=100):
    return timed({"outcome": overlapping_shocks(random, days) > 0, "prob": np.full(days, 0.5)})


def broken_midway(random, kind, rows=5000):
    roles, later = (
        timed(binary(random, rows) if kind == "binary" else normal(random, rows)),
        slice(int(rows * 0.6), None),
    )
    if kind == "binary":
        roles["prob"][later] = 1 - roles["prob"][later]
    else:
        roles["sd"][later] /= 3
    return roles


def copied(roles, copies=5):
    rows = len(roles["outcome"])
    tiled = {role: np.tile(values, copies) for role, values in roles.items()}
    case, replicate = np.tile(np.arange(rows), copies), np.repeat(np.arange(copies), rows)
    return tiled | {"case": case, "replicate": replicate}


def grouped(roles, groups=50):
    return roles | {"by": np.arange(len(roles["outcome"])) % groups}


def one_bad_group(random, groups=20, rows_per_group=2000):
    parts = [binary(random, rows_per_group, 3.0 if group == 7 else 1.0) for group in range(groups)]
    joined = {role: np.concatenate([part[role] for part in parts]) for role in parts[0]}
    return joined | {"by": np.repeat(np.arange(groups), rows_per_group)}


def ensemble(random, rows=2000, members=5):
    center, sd = random.normal(0, 2, (rows, 1)), random.uniform(0.5, 2, (rows, 1))
    draws = random.normal(center, sd, (rows, members + 1))
    return {"outcome": draws[:, 0], "members": draws[:, 1:]}


def rain_ensemble(random, rows=2000, members=11):
    draws = random.normal(random.normal(-0.3, 1, (rows, 1)), 1, (rows, members + 1))
    rain = np.round(np.maximum(draws, 0) ** 2, 1)
    return {"outcome": rain[:, 0], "members": rain[:, 1:]}


def count_quantiles(random, rows=2000):
    levels, rate = [0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95], random.uniform(0.2, 4, rows).round(1)
    rates, which = np.unique(rate, return_inverse=True)
    quantiles = stats.poisson.ppf(levels, rates[:, None])[which]
    return {"outcome": random.poisson(rate), "quantiles": quantiles, "quantile_level": levels}


def equal_agents(random, days=1400, seeds=5, seed_spread=0.0):
    """Two agents drawn alike: slow views of their own, and more that belong to each seed."""
    outcome = overlapping_shocks(random, days) > 0
    probs = []
    for _ in range(2):
        view = 0.3 * overlapping_shocks(random, days)
        for _ in range(seeds):
            size = 0.3 * np.exp(seed_spread * random.normal())
            probs.append(expit(view + size * overlapping_shocks(random, days)))
    runs = np.repeat(np.arange(2 * seeds), days)
    return {
        "outcome": np.tile(outcome, 2 * seeds),
        "prob": np.concatenate(probs),
        "model": runs // seeds,
        "replicate": runs % seeds,
        "time": np.tile(np.arange(days), 2 * seeds),
    }


def garch(random, points, shock=0.1, memory=0.85):
    variance, values = 1.0, []
    for draw in random.normal(size=points + 500).tolist():
        values.append(draw * variance**0.5)
        variance = (1 - shock - memory) + shock * values[-1] ** 2 + memory * variance
    return np.array(values[500:])


def against_reference(random, regime, reference):
    return binary(random, len(regime)) | {"regime": regime, "reference": reference}


def as_band(outcome, center=0.0, sd=1.0):
    """The 90% interval of a normal forecast."""
    half = ndtri(0.95) * sd * np.ones(len(outcome))
    return {"outcome": outcome, "lower": center - half, "upper": center + half, "level": 0.9}


def as_normal(outcome):
    return {"outcome": outcome, "mean": np.zeros(len(outcome)), "sd": np.ones(len(outcome))}


def as_quantile(outcome, level, values):
    return timed({"outcome": outcome, "quantiles": {level: values * np.ones(len(outcome))}})


def backwards(random, rows=3000):
    """The wrong sign, with the sd that its errors then have."""
    mean = random.normal(0, 2, rows)
    return {"outcome": random.normal(-mean), "mean": mean, "sd": np.full(rows, 17**0.5)}


def one_width(random, rows=3000):
    """Prices with errors of a tenth, and the one width that covers 90% of them."""
    price = random.lognormal(8, 0.8, rows)
    outcome = random.normal(price, price / 10)
    return as_band(outcome, price, np.quantile(abs(outcome - price), 0.9) / ndtri(0.95))


def huge_misses(random, rows=4000):
    return random.normal(size=rows) + 40 * (random.random(rows) < 0.008)


def constant_var(random, days=4000):
    returns = garch(random, days, shock=0.12, memory=0.86)
    return as_quantile(returns, 0.05, np.quantile(returns, 0.05))


def broken_lately(random, rows=5000, horizon=1):
    errors = overlapping_shocks(random, rows, horizon)
    errors[int(rows * 0.93) :] *= 3
    return timed(as_band(errors))


def long_memory(random, rows=3000, exponent=0.3):
    """Fractionally integrated noise with a variance of 1."""
    lag = np.arange(1, 10 * rows)
    weights = np.cumprod([1, *((lag - 1 + exponent) / lag)])
    shocks = random.normal(size=len(weights) + rows - 1)
    return signal.fftconvolve(shocks, weights, "valid") / np.linalg.norm(weights)


def gauged(random, rows=10_000):
    """Whole degrees, forecast and observed."""
    mean = random.integers(0, 30, rows)
    return {"outcome": random.normal(mean, 2).round(), "mean": mean, "sd": np.full(rows, 2)}


def whole_percents(random, rows=10_000):
    truth = random.beta(0.4, 6, rows)
    return {"outcome": random.random(rows) < truth, "prob": truth.round(2)}
