"""scikit-learn estimators that give `howsure.fit` the out-of-fold predictions of any other."""

try:
    import sklearn.frozen  # noqa: F401  (new in 1.6)
except ImportError as error:
    raise ImportError(
        "howsure.sklearn needs scikit-learn 1.6 or later. "
        "Install it with: pip install 'howsure[sklearn]'"
    ) from error

from howsure.sklearn.classifier import CalibratedClassifier
from howsure.sklearn.regressor import IntervalRegressor

__all__ = ["CalibratedClassifier", "IntervalRegressor"]
