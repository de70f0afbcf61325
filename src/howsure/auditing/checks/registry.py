"""Every check. Their metrics and findings are reported in this order."""

from howsure.auditing.checks.base import AnyCheck
from howsure.auditing.checks.calibration.calendar import Calendar
from howsure.auditing.checks.calibration.coverage import Coverage
from howsure.auditing.checks.calibration.far_misses import SizeOfMisses
from howsure.auditing.checks.calibration.over_time import OverTime
from howsure.auditing.checks.calibration.probabilities import Probabilities
from howsure.auditing.checks.calibration.ranges import Ranges
from howsure.auditing.checks.calibration.shortfall import Shortfall
from howsure.auditing.checks.calibration.slices.check import Slices
from howsure.auditing.checks.calibration.slope import SlopeAndIntercept
from howsure.auditing.checks.calibration.tails import Backtests
from howsure.auditing.checks.decomposition import Decomposition
from howsure.auditing.checks.noise import ClassNoise, NumberNoise
from howsure.auditing.checks.reference import Resemblance
from howsure.auditing.checks.replicates import Replicates
from howsure.auditing.checks.scores import NumberSkill, ProbabilitySkill, Scores
from howsure.auditing.checks.spread import Spread

CHECKS: tuple[type[AnyCheck], ...] = (
    Scores,
    Probabilities,
    Coverage,
    Backtests,
    Shortfall,
    SizeOfMisses,
    OverTime,
    Ranges,
    Slices,
    Calendar,
    Decomposition,
    ClassNoise,
    NumberNoise,
    SlopeAndIntercept,
    Spread,
    ProbabilitySkill,
    NumberSkill,
    Replicates,
    Resemblance,
)
