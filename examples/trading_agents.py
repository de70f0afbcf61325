"""Four simulated trading agents, each run with five seeds. Which can a risk officer trust?

Each day every run states the probability that its market rises. Writes agents.html.
"""

from datetime import date, timedelta

import numpy as np
import polars as pl
from scipy.special import expit, logit, ndtr

import howsure

DAYS, SEEDS, CALM = 5000, 5, 0.01
random = np.random.default_rng(7)
dates = [date(2010, 1, 1) + timedelta(days=day) for day in range(DAYS)]
signal = random.normal(size=DAYS)
move = 0.6 * signal + 0.8 * random.normal(size=DAYS)
true_logit = logit(ndtr(0.6 * signal / 0.8))


def runs(agent, view, seed_noise, returns):
    for seed in range(SEEDS):
        prob = expit(view + seed_noise * random.normal(size=DAYS))
        columns = {"date": dates, "agent": agent, "seed": seed, "p_up": prob, "ret": returns}
        yield pl.DataFrame(columns).with_columns(up=pl.col("ret") > 0)


log = pl.concat(
    [
        *runs("humble", 0, 0.02, CALM * move),  # sees nothing, and says so
        *runs("erratic", 0, 1.5, CALM * move),  # sees nothing, and each seed makes something up
        *runs("skilled", true_logit, 0.05, CALM * move),
        *runs("abroad", true_logit / 2, 0.05, 3 * CALM * move),  # trades a wilder market
    ]
)
training_returns = CALM * random.normal(size=5000)

report = howsure.audit(
    log, outcome="up", prob="p_up", model="agent", regime="ret", reference=training_returns
)
print(report, end="\n\n")
report.to_html("agents.html")
for result in report.results:
    found = ", ".join(finding.code for finding in result.findings) or "nothing found"
    print(f"{result.model}: {found} ({result.verdict})")
