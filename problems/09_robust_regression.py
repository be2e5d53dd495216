"""
Robust regression
=================

A few wrong measurements can drag a least squares line far from the rest. Which loss ignores them?
"""

# %%
# The problem
# -----------
# Forty points follow :math:`y = 1 + 2x`, but a faulty sensor reads five of them as zero. The
# variables are :math:`w` and :math:`b`, and there are no constraints. The objective adds up a
# *loss* of each residual :math:`r = Xw + b - y`, and the loss is ours to choose.
#
# - **Squared:** :math:`r^2`.
# - **Absolute**, or L1: :math:`|r|`.
# - **Huber's:** :math:`r^2` up to :math:`|r| = \delta`, and then :math:`2 \delta |r| - \delta^2`.
# - **Quantile:** :math:`\tau |r|` for a point above the line, and :math:`(1 - \tau) |r|` below it.

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

import convexml as cm

X = np.linspace(0, 10, 40)[:, None]
y = 1 + 2 * X[:, 0] + np.random.default_rng(0).normal(0, 1, 40)
faulty = [29, 32, 34, 37, 39]
y[faulty] = 0
delta = 1.0

w, b = cp.Variable(1, name="w"), cp.Variable(name="b")
by_hand = cm.Problem(cp.Minimize(cp.sum(cp.huber(X @ w + b - y, delta))))
cm.show(by_hand, names=locals())
print(cm.solve(by_hand))

# %%
# The derivation
# --------------
# Each point pulls on the line with the *slope* of its loss, and at the optimum the pulls balance.
# A square pulls with :math:`2r`, which has no limit. The absolute loss pulls with :math:`\pm 1`,
# however far away the point is. Huber's pulls with :math:`2r`, clipped at :math:`\pm 2 \delta`.
#
# Let :math:`A = [X\ 1]` and :math:`z = (w, b)`. Given the points :math:`I` within :math:`\delta` of
# the line, and the signs :math:`s` of the others' residuals, Huber's balance is linear:
#
# .. math:: A_I^T A_I z = A_I^T y_I - \delta A_O^T s.
#
# Of the points :math:`O` outside, the values :math:`y_O` do not appear at all.

problem = cm.huber(X, y, delta=delta)
result = cm.solve(problem)
A, r = np.column_stack([X, np.ones(len(X))]), result.model.predict(X) - y
near = np.abs(r) <= delta
outside = delta * A[~near].T @ np.sign(r[~near])
z = np.linalg.solve(A[near].T @ A[near], A[near].T @ y[near] - outside)
print("distance to the formula:", np.linalg.norm(np.append(result["w"], result["b"]) - z))
print("the library's own check:", result.closed_form_error)

# %%
# The true slope is 2. If the faulty readings were -1000 and not 0, only least squares would move.

worse = y.copy()
worse[faulty] = -1000
losses = {"squared": cm.least_squares, "absolute": cm.least_absolute, "Huber": cm.huber}
fits = {name: cm.solve(formulation(X, y)) for name, formulation in losses.items()}
for name, formulation in losses.items():
    before, after = fits[name]["w"][0], cm.solve(formulation(X, worse))["w"][0]
    print(f"{name}: slope {before:.3f}, then {after:.3f}")

# %%
# Swapping solvers
# ----------------
# The absolute loss is a linear program: minimise :math:`\sum u` subject to :math:`-u \le r \le u`.
# Its kink rules out the solvers that need a gradient. Huber's loss is smooth, and suits them.

print(cm.compare(cm.least_absolute(X, y)))
print(cm.solve(problem, solver="gradient_descent"))

# %%
# The picture
# -----------
# The absolute and Huber fits almost coincide.

_, (left, right) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
s = np.linspace(-3, 3, 201)
shapes = {"squared": s**2, "absolute": abs(s), "Huber": cp.huber(s, delta).value}
right.plot(X, y, "o", color="0.4", markersize=4)
for (name, shape), style in zip(shapes.items(), ["-", "--", ":"], strict=True):
    left.plot(s, shape, style, linewidth=2, label=name)
    right.plot(X, fits[name].model.predict(X), style, linewidth=2, label=name)
left.plot(s, np.maximum(-0.9 * s, 0.1 * s), "-.", linewidth=2, label="quantile, τ = 0.9")
left.set(xlabel="residual", ylabel="loss", title="Only the square keeps getting steeper")
right.set(xlabel="x", ylabel="y", title="Only the square follows the faulty points")
left.legend()
right.legend()
plt.show()

# %%
# Quantiles
# ---------
# With the quantile loss, a point above the line pulls up with :math:`\tau`, and one below pulls
# down with :math:`1 - \tau`. They balance when a share :math:`\tau` lies below, give or take the
# points on the line. :math:`\tau = 0.5` is half the absolute loss, and fits the median. On the
# diabetes data, the lines fan out: a higher body mass index makes the outcome less certain.

table, progress = load_diabetes(return_X_y=True, scaled=False)
bmi = table[:, 2]
ends = [bmi.min(), bmi.max()]
_, ax = plt.subplots(layout="constrained")
ax.plot(bmi, progress, ".", color="0.6")
for tau in [0.9, 0.5, 0.1]:
    model = cm.solve(cm.quantile(bmi, progress, tau=tau)).model
    print(f"τ = {tau}: {np.mean(progress < model.predict(bmi)):.1%} lie below")
    ax.plot(ends, model.predict(ends), linewidth=2, label=f"τ = {tau}")
ax.set(xlabel="body mass index", ylabel="progress after a year", title="Three quantiles")
ax.legend()
plt.show()

# %%
# Exercise
# --------
# Which single number is nearest to 1, 2, 3, 4 and 100 in absolute loss? That is a regression on a
# column of ones. This try is their mean. Put your answer in its place.

exercise = cm.least_absolute(np.ones(5), [1, 2, 3, 4, 100], intercept=False)
first_try = cm.certify(exercise, w=[22])
print(first_try)

# %%
# The solution is the median, where two points pull up and two pull down.

solution = cm.certify(exercise, w=[3])
print(solution)
