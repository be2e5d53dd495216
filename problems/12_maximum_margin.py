"""
Maximum margin
==============

Many lines separate two classes. Which one stays the farthest from both?
"""

# %%
# The problem
# -----------
# Let :math:`t = \pm 1` be the class, and :math:`m_i = t_i (x_i^T w + b)`. A point's distance from
# the line is :math:`m_i / \|w\|`. Scale :math:`w` and :math:`b` so that the nearest points have
# :math:`m_i = 1`: the empty band is then :math:`2 / \|w\|` wide. To widen it, minimise
# :math:`\frac12 \|w\|^2` over the variables :math:`w` and :math:`b`, subject to :math:`m \ge 1`.

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import convexml as cm

t = np.repeat([1, -1], 20)
X = np.random.default_rng(1).normal(1.3 * t[:, None], 0.65, (40, 2))

w, b = cp.Variable(2, name="w"), cp.Variable(name="b")
by_hand = cm.Problem(cp.Minimize(0.5 * cp.sum_squares(w)), [cp.multiply(t, X @ w + b) >= 1])
cm.show(by_hand, names=locals())
print(cm.solve(by_hand))

# %%
# The derivation
# --------------
# With multipliers :math:`\alpha \ge 0`, the Lagrangian is
# :math:`\frac12 \|w\|^2 + \sum_i \alpha_i (1 - m_i)`. Its gradient vanishes where
#
# .. math:: w = \sum_i \alpha_i t_i x_i, \qquad \sum_i \alpha_i t_i = 0.
#
# Only a point with :math:`m_i = 1` can have :math:`\alpha_i > 0`. Given those points, these are
# linear equations, and that is the closed form.

problem = cm.hard_margin_svm(X, t)
result = cm.solve(problem)
alpha = result.multiplier("margin")
print("margin:", result.model.margin, "=", 2 / np.linalg.norm(result["w"]))
print("distance to the formula:", np.linalg.norm(result["w"] - X.T @ (alpha * t)))
print("the library's own check:", result.closed_form_error)

# %%
# ``cm.kkt`` writes these conditions out for any problem, and checks the answer against each.

print(cm.kkt(problem))

# %%
# Swapping solvers
# ----------------

print(cm.compare(problem))

# %%
# Two soft margins
# ----------------
# Slacks :math:`u \ge 0` with :math:`m \ge 1 - u` let points into the band. One can minimise
# :math:`\frac12 \|w\|^2 + C \sum u` or :math:`\|w\| + \gamma \sum u`. The gradients of the first
# terms are :math:`w` and :math:`w / \|w\|`, so both trace the same solutions, with
# :math:`\gamma = C / \|w\|`.

for C in [1.0, 0.3, 0.05]:
    soft = cm.solve(cm.soft_margin_svm(X, t, C=C))
    gamma = C / np.linalg.norm(soft["w"])
    norm = cm.solve(cm.norm_svm(X, t, gamma=gamma))
    print(f"C = {C}: w = {soft['w'].round(5)}; gamma = {gamma:.3f}: w = {norm['w'].round(5)}")

# %%
# Two mistakes to correct
# -----------------------
# :math:`\|w\| + \gamma \sum u` is not a linear program. The Euclidean norm makes it a cone program,
# which a solver of linear and quadratic programs refuses.

print(cm.compare(cm.norm_svm(X, t), ["HIGHS", "CLARABEL"]))

# %%
# Support vectors are points, not the lines through them. They are the rows of the data that hold
# the band in place, and they alone give the same answer as all forty.

support = result.model.support
alone = cm.solve(cm.hard_margin_svm(X[support], t[support]))
print("rows", support, "alone give w =", alone["w"], "and all give", result["w"])

# %%
# The picture
# -----------
# A small :math:`C` makes slack cheap, so the band widens and more points hold it in place.

_, axes = plt.subplots(1, 2, figsize=(12, 4.5), layout="constrained")
for ax, name, fit in zip(axes, ["Hard", f"C = {C}"], [result, soft], strict=True):
    cm.plot.boundary(fit, ax=ax).set(title=f"{name}: margin {fit.model.margin:.2f}", aspect=1)
plt.show()

# %%
# Exercise
# --------
# Find the widest band between the negative point (0, 0) and the positive point (2, 2). This try
# meets the constraints, but its band is too narrow.

exercise = cm.hard_margin_svm([[0, 0], [2, 2]], [-1, 1])
first_try = cm.certify(exercise, w=[1, 0], b=-1)
print(first_try)

# %%
# The solution: :math:`w` points from one to the other, and both have :math:`m = 1`.

solution = cm.certify(exercise, w=[0.5, 0.5], b=-1)
print(solution)
