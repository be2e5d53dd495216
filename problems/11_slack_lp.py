"""
The slack linear program
========================

One outlier is enough to leave two classes with no separating line. Which line is the least wrong?
"""

# %%
# The problem
# -----------
# We would like :math:`x^T w + b \ge 1` for the points of class :math:`P`, and :math:`\le -1` for
# those of :math:`N`. Each point gets a slack, :math:`u_i` or :math:`v_i`, by which it may fall
# short. The variables are :math:`w, b, u, v`, and the objective is the total slack. All of it is
# linear.

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import convexml as cm

rng = np.random.default_rng(0)
P, N = rng.normal(1.5, 0.6, (20, 2)), rng.normal(-1.5, 0.6, (20, 2))
P[0] = [-2.0, -1.5]  # the outlier

w, b = cp.Variable(2, name="w"), cp.Variable(name="b")
u, v = cp.Variable(20, name="u"), cp.Variable(20, name="v")
constraints = [P @ w + b >= 1 - u, N @ w + b <= -1 + v, u >= 0, v >= 0]
by_hand = cm.Problem(cp.Minimize(cp.sum(u) + cp.sum(v)), constraints)
cm.show(by_hand, names=locals())
print(cm.solve(by_hand))

# %%
# Without the slacks there is no answer. The diagnosis names a few rows that conflict, and the
# outlier, row 0, is among them.

X, t = np.vstack([P, N]), np.repeat([1, -1], 20)
strict = cm.Problem(cp.Minimize(0), [cp.multiply(t, X @ w + b) >= 1])
try:
    cm.solve(strict, names=locals())
except cm.InfeasibleError as error:
    print(error)

# %%
# The derivation
# --------------
# With :math:`t = \pm 1` for the class, both kinds of constraint read :math:`m \ge 1 - u`, where
# :math:`m_i = t_i (x_i^T w + b)`. So one slack vector serves both classes, and that is
# ``cm.slack_lp``. Each slack is as small as it may be:
#
# .. math:: u_i = \max(0, 1 - m_i).
#
# A misclassified point has :math:`u_i \ge 1`, so the optimum bounds the number of errors. There is
# no closed form for :math:`w`. We check the slacks, and the certificate checks the rest.

problem = cm.slack_lp(X, t)
result = cm.solve(problem)
m = t * result.model.decision_function(X)
print(problem, result, sep="\n")
print("distance to the formula:", np.linalg.norm(result["u"] - np.maximum(0, 1 - m)))
print("errors:", np.sum(m < 0))

# %%
# Swapping solvers
# ----------------

print(cm.compare(problem))

# %%
# A mistake to correct
# --------------------
# This program maximises no margin, and its answer is not unique. Without the outlier, every
# separating line has zero slack once :math:`w` is long enough. A line that almost touches a
# point is just as optimal as the one with the widest margin.

separable = cm.slack_lp(X[1:], t[1:])
lines = {"CLARABEL": cm.solve(separable, "CLARABEL"), "upright": {"w": np.array([5, 0]), "b": 1}}
lines["widest margin"] = cm.solve(cm.hard_margin_svm(X[1:], t[1:]))
for name, line in lines.items():
    room = np.min(t[1:] * (X[1:] @ line["w"] + line["b"])) / np.linalg.norm(line["w"])
    verdict = cm.certify(separable, w=line["w"], b=line["b"])
    print(f"{name}: w = {line['w'].round(2)}, nearest point {room:.3f}, optimal: {verdict.ok}")

# %%
# The picture
# -----------

_, (left, right) = plt.subplots(1, 2, figsize=(10, 5.5), layout="constrained")
for ax, start, drawn in [(left, 0, {"least slack": result}), (right, 1, lines)]:
    ax.scatter(*X[start:].T, c=t[start:], cmap="coolwarm")
    for k, (name, line) in enumerate(drawn.items()):
        normal = line["w"]
        foot = -line["b"] * normal / (normal @ normal)
        ax.axline(foot, foot + np.array([-normal[1], normal[0]]), color=f"C{k}", label=name)
    ax.set(xlim=(-3.5, 3.5), ylim=(-3.5, 3.5), xlabel="x₁", ylabel="x₂", aspect=1)
    ax.legend(loc="lower right")
left.set_title("With the outlier")
right.set_title("Without it, all of these are optimal")
plt.show()

# %%
# Exercise
# --------
# The points 0 and 1 are negative, and 2 and 3 positive. This try separates them, but needs slack.
# Find :math:`w` and :math:`b` that need none.

exercise = cm.slack_lp([0, 1, 2, 3], [-1, -1, 1, 1])
first_try = cm.certify(exercise, w=[1], b=-1.5)
print(first_try)

# %%
# One solution of many: double it.

solution = cm.certify(exercise, w=[2], b=-3)
print(solution)
