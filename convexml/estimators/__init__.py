"""scikit-learn estimators. The convex ones take any convex constraint and carry a certificate."""

from convexml.estimators.cluster import KMeans
from convexml.estimators.custom import ConvexClassifier, ConvexRegressor
from convexml.estimators.decomposition import PCA
from convexml.estimators.discriminant import FisherDiscriminant
from convexml.estimators.features import RBFFeatures
from convexml.estimators.kernel_ridge import KernelRidge
from convexml.estimators.logistic import LogisticRegression
from convexml.estimators.neighbours import KNeighborsClassifier, KNeighborsRegressor
from convexml.estimators.path_cv import PathCV
from convexml.estimators.perceptron import Perceptron
from convexml.estimators.regression import (
    ElasticNet,
    Lasso,
    LinearRegression,
    QuantileRegressor,
    Ridge,
)
from convexml.estimators.svm import SVC

__all__ = [
    "PCA",
    "SVC",
    "ConvexClassifier",
    "ConvexRegressor",
    "ElasticNet",
    "FisherDiscriminant",
    "KMeans",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KernelRidge",
    "Lasso",
    "LinearRegression",
    "LogisticRegression",
    "PathCV",
    "Perceptron",
    "QuantileRegressor",
    "RBFFeatures",
    "Ridge",
]
