"""
The LASSO
=========

Ridge shrinks every coefficient but keeps them all. Can the fit choose its own features?
"""

# %%
# The problem
# -----------
# The variables are :math:`w` and :math:`b`. The objective is the squared error plus a price
# :math:`\lambda` on :math:`\|w\|_1 = \sum_j |w_j|`. There are no constraints.

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

import convexml as cm

data = load_diabetes()
X, y, lam = data.data, data.target, 200.0

w, b = cp.Variable(10, name="w"), cp.Variable(name="b")
by_hand = cm.Problem(cp.Minimize(cp.sum_squares(X @ w + b - y) + lam * cp.norm1(w)))
cm.show(by_hand, names=locals())
print(cm.solve(by_hand))

# %%
# The derivation
# --------------
# Let :math:`r` be the residual. Where :math:`w_j \ne 0`, the derivative must vanish:
# :math:`2 x_j^T r = -\lambda \operatorname{sign} w_j`. At zero, :math:`|w_j|` has a kink with every
# slope from -1 to 1, so :math:`w_j` stays there as long as :math:`|2 x_j^T r| \le \lambda`. That is
# why the answer is sparse. Given the set :math:`S` of nonzero coefficients and their signs
# :math:`s`, for centred data such as this :math:`X`,
#
# .. math:: w_S = (X_S^T X_S)^{-1} (X_S^T y - \lambda s / 2).

problem = cm.lasso(X, y, lam=lam)
result = cm.solve(problem)
pull = 2 * X.T @ (result.model.predict(X) - y)
for name, coefficient, force in zip(data.feature_names, result["w"], pull, strict=True):
    print(f"{name:>4}: w = {coefficient:7.1f}, 2x'r = {force:7.1f}")

S = result["w"] != 0
formula = np.linalg.solve(X[:, S].T @ X[:, S], X[:, S].T @ y - lam * np.sign(result["w"][S]) / 2)
print("distance to the formula:", np.linalg.norm(result["w"][S] - formula))
print("the library's own check:", result.closed_form_error)

# %%
# That limit on each feature's pull is the constraint of the *dual* problem, which has the same
# optimal value. It also tells us where the last coefficient vanishes: at :math:`w = 0`, the largest
# pull is :math:`\max_j |2 x_j^T y|`, and any price above that keeps them all at zero.

print(cm.dual(problem))
print(f"all coefficients are zero from λ = {np.abs(2 * X.T @ y).max():.0f}")

# %%
# Swapping solvers
# ----------------

print(cm.compare(problem))

# %%
# The picture
# -----------
# On the left is the constraint form, :math:`\|w\|_1 \le 300`, for two features. The error's level
# curves grow until they touch the diamond, and they often touch at a corner, where a coefficient is
# zero. On the right, the coefficients reach zero one by one as :math:`\lambda` grows.

_, (left, right) = plt.subplots(1, 2, figsize=(12, 4.5), layout="constrained")
diamond = cm.lasso(X[:, [2, 0]], y, radius=300)
cm.plot.contours(diamond, limits=((-400, 1200), (-700, 900)), ax=left)
left.set(xlabel="w for bmi", ylabel="w for age", title="The answer is at a corner", aspect=1)
cm.plot.path(cm.path(problem, lam=np.logspace(3.4, 0, 40)), ax=right)
right.legend(data.feature_names, loc="upper left", bbox_to_anchor=(1, 1))
right.set(xlabel="λ", title="The LASSO path")
plt.show()

# %%
# A mistake to correct
# --------------------
# An L1 *penalty* gives sparsity, not robustness. The loss is still squared, so one mistyped
# :math:`y` out of 442 drags the fit away. It takes an L1 *loss* to resist that.

typo = y.copy()
typo[0] *= 100
fits = {"penalty": lambda y: cm.lasso(X, y, lam=lam), "loss": lambda y: cm.least_absolute(X, y)}
for name, fit in fits.items():
    clean, spoilt = cm.solve(fit(y))["w"], cm.solve(fit(typo))["w"]
    print(f"L1 {name}: w moves by {np.linalg.norm(spoilt - clean) / np.linalg.norm(clean):.0%}")

# %%
# Exercise
# --------
# With :math:`X = I` and no intercept, each coefficient has a problem of its own. Solve it for
# :math:`y = (3, -0.5, -2)` and :math:`\lambda = 2`. This try only drops the small entry.

exercise = cm.lasso(np.eye(3), [3, -0.5, -2], lam=2, intercept=False)
first_try = cm.certify(exercise, w=[3, 0, -2])
print(first_try)

# %%
# The solution: move each entry towards zero by :math:`\lambda / 2`, and stop at zero.

solution = cm.certify(exercise, w=[2, 0, -1])
print(solution)
