"""Five small networks invert simulated magnetotelluric soundings of a four-layer earth.

They estimate seven parameters in mixed units. Their disagreement is far smaller than their error,
so the example calibrates it three ways, and ends with an interval for the total conductance.
"""

import warnings

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import howsure

NAMES = ["rho1", "rho2", "rho3", "rho4", "h1", "h2", "h3"]  # log10 ohm m, then metres
OMEGA_MU = 2 * np.pi * np.logspace(-2, 3, 20) * 4e-7 * np.pi
random = np.random.default_rng(3)


def survey(count):
    """Noisy apparent resistivities and phases, and the layers that gave them."""
    earth = np.hstack([random.uniform(0.5, 3, (count, 4)), random.uniform(100, 1000, (count, 3))])
    resistivity, thickness = 10 ** earth[:, :4, None], earth[:, 4:, None]
    own = np.sqrt(1j * OMEGA_MU * resistivity)
    impedance = own[:, 3]
    for layer in (2, 1, 0):  # from the half-space up to the surface
        damping = np.tanh(own[:, layer] / resistivity[:, layer] * thickness[:, layer])
        impedance = (
            own[:, layer]
            * (impedance + own[:, layer] * damping)
            / (own[:, layer] + impedance * damping)
        )
    curves = np.hstack([np.log10(np.abs(impedance) ** 2 / OMEGA_MU), np.angle(impedance)])
    return curves + random.normal(0, 0.02, curves.shape), earth


def network(seed):
    layers = MLPRegressor(
        hidden_layer_sizes=(48, 48), max_iter=40, learning_rate_init=0.005, random_state=seed
    )
    return TransformedTargetRegressor(
        make_pipeline(StandardScaler(), layers), transformer=StandardScaler()
    )


def log_conductance(earth):
    """Of the three upper layers, in log10 siemens. Parameters run along the last axis."""
    return np.log10((np.maximum(earth[..., 4:], 1) / 10 ** earth[..., :3]).sum(axis=-1))


def covered(lower, truth, upper):
    inside = (lower <= truth) & (truth <= upper)
    return f"{inside.reshape(len(truth), -1).all(axis=1).mean():.1%}"


(x_train, y_train), (x_cal, y_cal), (x_new, y_new) = survey(4000), survey(1500), survey(2000)
with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
    networks = [network(seed).fit(x_train, y_train) for seed in range(5)]
m_cal, m_new = (np.stack([net.predict(x) for net in networks], axis=2) for x in (x_cal, x_new))
mean, sd = m_new.mean(axis=2), m_new.std(axis=2, ddof=1)

print("The ensemble as it is:", howsure.audit(outcome=y_new, members=m_new).verdict)
print("\nSoundings with all seven parameters inside a 90% band")
print("  mean ± 1.645 sd   ", covered(mean - 1.645 * sd, y_new, mean + 1.645 * sd))

_, lower, upper = (
    howsure.ConformalPredictor(networks).calibrate(x_cal, y_cal).predict_intervals(x_new)
)
print(
    "  ConformalPredictor",
    covered(lower, y_new, upper),
    f" h1 ± {np.mean(upper - lower, 0)[4] / 2:.0f} m",
)

repair = howsure.fit(outcome=y_cal, members=m_cal)
_, lower, upper = repair.intervals(members=m_new, level=0.9, joint=True)
print(
    "  fit               ",
    covered(lower, y_new, upper),
    f" h1 ± {np.mean(upper - lower, 0)[4] / 2:.0f} m",
)

posterior = howsure.PosteriorCalibrator().fit(y_cal, m_cal.mean(axis=2), m_cal.std(axis=2, ddof=1))
factors = posterior.calibrated_std(sd)[0] / sd[0]
print("\nPosteriorCalibrator widens the spread by")
print(" ", "  ".join(f"{name} {factor:.1f}" for name, factor in zip(NAMES, factors, strict=True)))
draws = posterior.predict_posterior(mean, sd, n_samples=200, rng=np.random.default_rng(0))
truth = log_conductance(y_new)
lower, upper = np.quantile(log_conductance(draws), [0.05, 0.95], axis=0)
print("\nTotal conductance, 90% intervals")
print(
    "  from posterior draws    ",
    covered(lower, truth, upper),
    f"cover, within a factor {10 ** np.median(upper - lower):.1f}",
)

# Draws carry no guarantee for a derived quantity. Fitting on that quantity itself does.
c_cal, c_new = (log_conductance(members.transpose(0, 2, 1)) for members in (m_cal, m_new))
center, lower, upper = howsure.fit(outcome=log_conductance(y_cal), members=c_cal).intervals(
    members=c_new
)
print(
    "  fitted on the conductance",
    covered(lower, truth, upper),
    f"cover, within a factor {10 ** np.median(upper - lower):.1f}",
)
for row in range(4):
    middle, low, high, real = (10 ** values[row] for values in (center, lower, upper, truth))
    print(f"  sounding {row}: {middle:.1f} S ({low:.1f} to {high:.1f}); truly {real:.1f} S")
