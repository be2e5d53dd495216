"""Pictures of models, problems and solvers. Each takes `ax=`, returns it, and shows nothing."""

from convexml.plot.clustering import clusters, elbow
from convexml.plot.level_sets import contours
from convexml.plot.predictions import boundary, fit, projection
from convexml.plot.runs import comparison, convergence, path

__all__ = [
    "boundary",
    "clusters",
    "comparison",
    "contours",
    "convergence",
    "elbow",
    "fit",
    "path",
    "projection",
]
