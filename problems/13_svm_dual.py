"""
The SVM dual
============

An SVM's line rests on a few of the points. Which ones, and how hard does each push?
"""

# %%
# The problem
# -----------
# We tell two irises apart by their petals, with the soft margin of the last lesson. Here
# :math:`t = \pm 1` is the class, and :math:`m_i = t_i (x_i^T w + b)`. This is the *primal* problem.

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_iris

import convexml as cm

flowers, species = load_iris(return_X_y=True)
X, t, C = flowers[50:, 2:], np.where(species[50:] == 2, 1, -1), 10

problem = cm.soft_margin_svm(X, t, C=C)
primal = cm.solve(problem)
print(problem, primal, sep="\n")

# %%
# The derivation
# --------------
# Put a price :math:`\alpha \ge 0` on :math:`m \ge 1 - u`, and :math:`\mu \ge 0` on :math:`u \ge 0`:
#
# .. math:: L = \tfrac12 \|w\|^2 + C \sum_i u_i + \alpha^T (1 - u - m) - \mu^T u.
#
# At a feasible point the last two terms are at most zero. So, whatever the prices, the minimum of
# :math:`L` over :math:`w`, :math:`b` and :math:`u` is a lower bound on the primal. There the
# gradient vanishes:
#
# .. math:: w = \sum_i \alpha_i t_i x_i, \qquad \sum_i \alpha_i t_i = 0, \qquad \alpha + \mu = C.
#
# ``cm.kkt`` derives the same, and shows how closely the answer meets each condition.

print(cm.kkt(problem))

# %%
# Put these back into :math:`L`, and only :math:`\alpha` is left. The *dual* asks for the best lower
# bound. Its variable is :math:`\alpha`, its objective is
# :math:`\sum_i \alpha_i - \frac12 \|\sum_i \alpha_i t_i x_i\|^2`, and its constraints are
# :math:`0 \le \alpha \le C` and :math:`t^T \alpha = 0`.

alpha = cp.Variable(len(X), name="alpha")
bound = cp.sum(alpha) - 0.5 * cp.sum_squares(X.T @ cp.multiply(t, alpha))
by_hand = cm.Problem(cp.Maximize(bound), [alpha >= 0, alpha <= C, t @ alpha == 0])
cm.show(by_hand, names=locals())
print(cm.solve(by_hand))

# %%
# ``cm.dual`` does that algebra for you. The best bound is tight: it equals the primal's optimum.

dual = cm.dual(problem)
result = cm.solve(dual)
print(dual)
print(f"dual {result.value:.6f}, primal {primal.value:.6f}")

# %%
# Swapping solvers
# ----------------

print(cm.compare(dual))

# %%
# Recovering w and b
# ------------------
# The first condition gives :math:`w`. For :math:`b` we need *complementary slackness*: a constraint
# with room to spare has no price. A point with :math:`0 < \alpha_i < C` pays both prices, so it has
# :math:`u_i = 0` and :math:`m_i = 1`. That is, :math:`b = t_i - x_i^T w`.

a = result["alpha"]
unused, capped = a < 1e-6, a > C - 1e-6
free = ~unused & ~capped
w = X.T @ (a * t)
b = np.mean(t[free] - X[free] @ w)
print(f"from α: w = {w.round(5)}, b = {b:.5f}")
print(f"primal: w = {primal['w'].round(5)}, b = {primal['b']:.5f}")

# %%
# In the same way, :math:`\alpha_i = 0` means :math:`m_i \ge 1`, and :math:`\alpha_i = C` means
# :math:`m_i \le 1`. The support vectors are the points with :math:`\alpha_i > 0`.

m = t * (X @ w + b)
for name, rows in {"α = 0": unused, "0 < α < C": free, "α = C": capped}.items():
    print(f"{name:>9}: {rows.sum():2} points, m from {m[rows].min():.3f} to {m[rows].max():.3f}")

# %%
# A mistake to correct
# --------------------
# The dual is *maximised over* :math:`\alpha`. It is not minimised over :math:`w` and :math:`b`,
# which are no longer in it. Every feasible :math:`\alpha` gives at most the primal's optimum, so
# going down only loosens the bound.

for share in [0, 0.5, 0.9, 1]:
    value = share * a.sum() - 0.5 * np.sum((share * w) ** 2)
    print(f"{share:3} times the best α: {value:7.3f} ≤ {primal.value:.3f}")

# %%
# The picture
# -----------

_, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
cm.plot.boundary(primal, ax=left)
left.set(xlabel="petal length (cm)", ylabel="petal width (cm)", title="The support vectors")
right.scatter(m, a, alpha=0.5)
right.axvline(1, color="k", ls="--", lw=0.8)
right.set(xlabel="m", ylabel="α", title="α is C inside the margin, and 0 beyond it")
plt.show()

# %%
# Exercise
# --------
# Solve the hard margin's dual for the negative point (0, 0) and the positive point (2, 2). This try
# is feasible, but its bound is not the best.

exercise = cm.dual(cm.hard_margin_svm([[0, 0], [2, 2]], [-1, 1]))
first_try = cm.certify(exercise, alpha=[0.1, 0.1])
print(first_try)

# %%
# The solution: :math:`t^T \alpha = 0` makes both entries one number :math:`a`, and
# :math:`2a - 4a^2` is largest at 1/4. Then :math:`w = (1/2, 1/2)`, as in the last lesson.

solution = cm.certify(exercise, alpha=[0.25, 0.25])
print(solution)
