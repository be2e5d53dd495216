"""
Principal components
====================

Each iris has four measurements. If we may keep only two directions, which lose the least?
"""

# %%
# The derivation
# --------------
# Subtract the mean from each row, to get :math:`X_c`. The *covariance* is
# :math:`\Sigma = X_c^T X_c / (n - 1)`, and the variance along a unit vector :math:`u` is
# :math:`u^T \Sigma u`. To maximise it subject to :math:`u^T u = 1`, set the gradient of
# :math:`u^T \Sigma u - \lambda (u^T u - 1)` to zero:
#
# .. math:: \Sigma u = \lambda u.
#
# So :math:`u` is an eigenvector and its variance is :math:`\lambda`. Take the largest, then the
# next. The SVD :math:`X_c = U S V^T` gives the same without forming :math:`\Sigma`, because
# :math:`\Sigma = V S^2 V^T / (n - 1)`.

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_iris, load_wine

import convexml as cm
from convexml.estimators import PCA

iris = load_iris()
X, k = iris.data, 2
centred = X - X.mean(axis=0)
Sigma = centred.T @ centred / (len(X) - 1)
eigenvalues, eigenvectors = np.linalg.eigh(Sigma)
_, S, Vt = np.linalg.svd(centred, full_matrices=False)
print("variances by eigenvalues:", eigenvalues[::-1].round(4))
print("variances by the SVD:    ", (S**2 / (len(X) - 1)).round(4))

# %%
# The problem
# -----------
# Maximising a convex function over a sphere is not a convex problem. But
# :math:`u^T \Sigma u = \operatorname{tr}(\Sigma u u^T)` is linear in the projection
# :math:`P = u u^T`. A projection onto :math:`k` directions has :math:`k` eigenvalues of 1, and the
# rest are 0. Allow anything in between: the variable is :math:`P`, the objective is
# :math:`\operatorname{tr}(\Sigma P)`, and the constraints are :math:`0 \preceq P \preceq I` and
# :math:`\operatorname{tr} P = k`.

P, identity = cp.Variable((4, 4), name="P", symmetric=True), np.eye(4)
by_hand = cm.Problem(cp.Maximize(cp.trace(Sigma @ P)), [P >> 0, P << identity, cp.trace(P) == k])
cm.show(by_hand, names=locals())
print(cm.solve(by_hand))

# %%
# Nothing is lost by that. A linear objective is best at an extreme point, and the extreme points of
# this set are the projections. So all three routes agree.

problem = cm.pca(X, k=k)
result = cm.solve(problem)
for name, V in {"eigenvectors": eigenvectors[:, -k:], "SVD": Vt[:k].T}.items():
    print(f"distance to VVᵀ from the {name}: {np.linalg.norm(result['P'] - V @ V.T):.1e}")
print(f"variance kept: {result.value / np.trace(Sigma):.1%}")

# %%
# Swapping solvers
# ----------------

print(cm.compare(problem, ["CLARABEL", "SCS"]))

# %%
# Covariance or correlation
# -------------------------
# Variance depends on units. Of thirteen measurements of wine, proline has by far the largest
# numbers, so the first component is little else. Divide each column by its standard deviation, and
# the covariance becomes the *correlation*, which has no units.

wine = load_wine()
for name, rows in {"covariance": wine.data, "correlation": wine.data / wine.data.std(0)}.items():
    fit = PCA(1).fit(rows)
    u, share = fit.components_[0], fit.explained_variance_ratio_[0]
    largest = f"{wine.feature_names[u.argmax()]}, {u.max():.3f}"
    print(f"{name}: {share:.1%} of the variance; its largest entry is {largest}")

# %%
# A mistake to correct
# --------------------
# Centre first. The SVD of the raw rows finds the best line *through the origin*, which is drawn
# towards the mean, whichever way the data spreads. Here is sepal width against petal length.

pair = X[:, [2, 1]]
mean = pair.mean(axis=0)
directions = {"centred": np.linalg.svd(pair - mean).Vh[0], "not centred": np.linalg.svd(pair).Vh[0]}
for name, u in directions.items():
    angle = np.degrees(np.arccos(abs(u @ mean) / np.linalg.norm(mean)))
    print(f"{name}: variance {np.var(pair @ u, ddof=1):.2f}, {angle:.0f}° from the mean")

# %%
# The picture
# -----------
# PCA never saw the species, but two components are enough to show them.

_, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
cm.plot.projection(result, X, iris.target_names[iris.target], ax=left)
left.set_title("Four measurements in two components")
right.scatter(*pair.T, s=12, color="0.6")
right.axline(mean, mean + directions["centred"], color="C0", label="centred")
right.axline((0, 0), directions["not centred"], color="C3", ls="--", label="not centred")
right.plot(*mean, "kX", ms=10, label="mean")
right.set(xlim=(0, 7.5), ylim=(0, 5), aspect=1, title="The first component")
right.set(xlabel="petal length (cm)", ylabel="sepal width (cm)")
right.legend(loc="lower right")
plt.show()

# %%
# Exercise
# --------
# Find :math:`P` for the first component of (0, 4), (2, 2) and (4, 0). This try forgets to centre,
# and projects onto (1, 1).

exercise = cm.pca([[0, 4], [2, 2], [4, 0]], k=1)
first_try = cm.certify(exercise, P=[[0.5, 0.5], [0.5, 0.5]])
print(first_try)

# %%
# The solution: the centred points lie along :math:`u = (1, -1) / \sqrt2`, and :math:`P = u u^T`.

solution = cm.certify(exercise, P=[[0.5, -0.5], [-0.5, 0.5]])
print(solution)
