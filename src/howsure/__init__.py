"""Check whether a model's stated uncertainty can be trusted, repair it, and keep watch."""

from importlib import import_module
from typing import TYPE_CHECKING

from howsure.errors import HowsureWarning, InputError, NotFittedError

if TYPE_CHECKING:
    from howsure import scores
    from howsure.api.audit import Report, audit
    from howsure.api.decide import Rule, decide
    from howsure.api.estimate import EstimateReport, estimate
    from howsure.api.fit import fit
    from howsure.api.live import AdaptiveIntervals, AdaptiveProbabilities
    from howsure.api.load import load
    from howsure.api.monitor import MonitorReport, monitor
    from howsure.api.repair import Repair
    from howsure.calibrators.conformal_predictor import ConformalPredictor
    from howsure.calibrators.posterior_calibrator import PosteriorCalibrator
    from howsure.core import (
        UncertaintySplit,
        aleatoric_uncertainty,
        brier_score,
        decompose_brier,
        decompose_uncertainty,
        distributional_uncertainty,
        epistemic_uncertainty,
    )
    from howsure.maths.threads import set_threads

__version__ = "0.3.0"

# Each name loads on first use, so that importing the package costs next to nothing.
_MODULE_OF = {
    "AdaptiveIntervals": "api.live",
    "AdaptiveProbabilities": "api.live",
    "ConformalPredictor": "calibrators.conformal_predictor",
    "EstimateReport": "api.estimate",
    "MonitorReport": "api.monitor",
    "PosteriorCalibrator": "calibrators.posterior_calibrator",
    "Repair": "api.repair",
    "Report": "api.audit",
    "Rule": "api.decide",
    "UncertaintySplit": "core",
    "aleatoric_uncertainty": "core",
    "audit": "api.audit",
    "brier_score": "core",
    "decide": "api.decide",
    "decompose_brier": "core",
    "decompose_uncertainty": "core",
    "distributional_uncertainty": "core",
    "epistemic_uncertainty": "core",
    "estimate": "api.estimate",
    "fit": "api.fit",
    "load": "api.load",
    "monitor": "api.monitor",
    "set_threads": "maths.threads",
}

__all__ = [
    "AdaptiveIntervals",
    "AdaptiveProbabilities",
    "ConformalPredictor",
    "EstimateReport",
    "HowsureWarning",
    "InputError",
    "MonitorReport",
    "NotFittedError",
    "PosteriorCalibrator",
    "Repair",
    "Report",
    "Rule",
    "UncertaintySplit",
    "aleatoric_uncertainty",
    "audit",
    "brier_score",
    "decide",
    "decompose_brier",
    "decompose_uncertainty",
    "distributional_uncertainty",
    "epistemic_uncertainty",
    "estimate",
    "fit",
    "load",
    "monitor",
    "scores",
    "set_threads",
]


def __getattr__(name: str) -> object:
    if name == "scores":
        return import_module("howsure.scores")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'howsure' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"howsure.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
