"""Predict ratings, and know how wrong the predictions are."""

from halfstar.utils.errors import HalfstarError
from halfstar.version import __version__
lazy from halfstar.api.calibration import calibrate
lazy from halfstar.api.models import as_model, load, register
lazy from halfstar.api.scoring import score
lazy from halfstar.api.splitting import split
lazy from halfstar.api.training import curves, evaluate, tune
lazy from halfstar.data.ratings import Ratings
lazy from halfstar.data.simulation import simulate
lazy from halfstar.estimator.model import Model
lazy from halfstar.io.reading import read
lazy from halfstar.models.baselines.bias import Bias
lazy from halfstar.models.baselines.means import ItemMean, Mean, UserMean
lazy from halfstar.models.bpmf.model import Bayes
lazy from halfstar.models.ensembles.blend import Blend
lazy from halfstar.models.ensembles.calibrated import Calibrated
lazy from halfstar.models.funk_svd.model import Funk
lazy from halfstar.models.matrix_factorization.als import ALS
lazy from halfstar.models.matrix_factorization.sgd import SGD
lazy from halfstar.models.matrix_factorization.svdpp import SVDpp
lazy from halfstar.models.neighbors.knn import ItemKNN, UserKNN
lazy from halfstar.models.neighbors.slope_one import SlopeOne
lazy from halfstar.reporting.result import Result
lazy from halfstar.training.algorithm import Tags
lazy from halfstar.training.params import param
lazy from halfstar.training.state import State
lazy from halfstar.training.training_set import Queries, Training

__all__ = [
    "ALS",
    "SGD",
    "Bayes",
    "Bias",
    "Blend",
    "Calibrated",
    "Funk",
    "HalfstarError",
    "ItemKNN",
    "ItemMean",
    "Mean",
    "Model",
    "Queries",
    "Ratings",
    "Result",
    "SVDpp",
    "SlopeOne",
    "State",
    "Tags",
    "Training",
    "UserKNN",
    "UserMean",
    "__version__",
    "as_model",
    "calibrate",
    "curves",
    "evaluate",
    "load",
    "param",
    "read",
    "register",
    "score",
    "simulate",
    "split",
    "tune",
]
