"""
Ridge regression
================

When features are nearly collinear, least squares gives them huge coefficients that cancel. How can
we keep the coefficients small, and still fit?
"""

# %%
# The problem
# -----------
# Predict the progress of diabetes from ten measurements. The variables are the coefficients
# :math:`w` and the intercept :math:`b`. The objective is the squared error plus a price
# :math:`\lambda` on :math:`\|w\|^2`. There are no constraints.

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

import convexml as cm

data = load_diabetes()
X, y, lam = data.data, data.target, 1.0

w, b = cp.Variable(10, name="w"), cp.Variable(name="b")
by_hand = cm.Problem(cp.Minimize(cp.sum_squares(X @ w + b - y) + lam * cp.sum_squares(w)))
cm.show(by_hand, names=locals())
print(cm.solve(by_hand))

# %%
# The derivation
# --------------
# The derivative in :math:`b` vanishes at :math:`b = \bar y - \bar x^T w`, which centres the data.
# For centred :math:`X` and :math:`y`, the gradient :math:`2 X^T (Xw - y) + 2 \lambda w` vanishes at
#
# .. math:: w = (X^T X + \lambda I)^{-1} X^T y.
#
# The inverse exists for every :math:`\lambda > 0`. ``cm.ridge`` builds the same problem.

problem = cm.ridge(X, y, lam=lam)
result = cm.solve(problem)
Xc, yc = X - X.mean(axis=0), y - y.mean()
formula = np.linalg.solve(Xc.T @ Xc + lam * np.eye(10), Xc.T @ yc)
print("distance to the formula:", np.linalg.norm(result["w"] - formula))
print("the library's own check:", result.closed_form_error)

# %%
# Swapping solvers
# ----------------
# Every answer is checked. One that misses the optimum by more than 1e-6 is marked inaccurate.

print(cm.compare(problem))

# %%
# A penalty or a constraint
# -------------------------
# Minimising the error subject to :math:`\|w\| \le \rho` gives the same family of solutions. With
# :math:`\rho` the length of the answer above, the answer is the same, and the constraint's
# multiplier :math:`\mu` gives back the price: :math:`\lambda = \mu / 2\rho`.

radius = np.linalg.norm(result["w"])
bounded = cm.ridge(X, y, radius=radius)
within = cm.solve(bounded)
print("distance between the two:", np.linalg.norm(within["w"] - result["w"]))
print("lambda from the multiplier:", within.multiplier(bounded.constraints[0]) / (2 * radius))

# %%
# A mistake to correct
# --------------------
# The intercept is not penalised. Adding 1000 to every :math:`y` should add 1000 to every
# prediction. It does not if :math:`b` is treated as the coefficient of a column of ones.

ones = np.column_stack([X, np.ones(len(X))])
for name, table, intercept in [("free", X, True), ("penalised", ones, False)]:
    low, high = (
        cm.solve(cm.ridge(table, y + shift, lam=100, intercept=intercept)).model.predict(table)
        for shift in (0, 1000)
    )
    print(f"{name} intercept: predictions rise by {np.mean(high - low):.1f}")

# %%
# The picture
# -----------
# On the left is the constraint form for two features: the error's level curves grow until they
# touch the disc. On the right, ``cm.path`` solves for many prices. The vector :math:`w` shrinks
# smoothly, and no coefficient stays at zero. The correlated pair s1 and s2 stop cancelling first.

_, (left, right) = plt.subplots(1, 2, figsize=(12, 4.5), layout="constrained")
disc = cm.ridge(X[:, [2, 0]], y, radius=300)
cm.plot.contours(disc, limits=((-400, 1200), (-700, 900)), ax=left)
left.set(xlabel="w for bmi", ylabel="w for age", title="Neither coefficient is zero", aspect=1)
cm.plot.path(cm.path(problem, lam=np.logspace(-4, 2, 30)), ax=right)
right.legend(data.feature_names, loc="upper left", bbox_to_anchor=(1, 1))
right.set(xlabel="λ", title="The ridge path")
plt.show()

# %%
# Exercise
# --------
# Solve ridge by hand for :math:`x = (-1, 0, 1)`, :math:`y = (1, 2, 6)` and :math:`\lambda = 3`.
# This try is the least squares line. Put your answer in its place.

exercise = cm.ridge([-1, 0, 1], [1, 2, 6], lam=3)
first_try = cm.certify(exercise, w=[2.5], b=3)
print(first_try)

# %%
# The solution: :math:`x` is centred, so :math:`b = \bar y` and :math:`w = 5 / (2 + 3)`.

solution = cm.certify(exercise, w=[1], b=3)
print(solution)
