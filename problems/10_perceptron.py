"""
The perceptron
==============

Is there a line with one species of iris on each side? If so, how do we find one?
"""

# %%
# The problem
# -----------
# The points where :math:`g(x) = x^T w + b` is zero form a *hyperplane*: with two features, a line.
# With :math:`t = \pm 1` for the class, we want every :math:`t_i g(x_i) > 0`. Scaling :math:`w` and
# :math:`b` does not move the line, so we may as well ask for :math:`t_i g(x_i) \ge 1`. Those are
# the constraints, and the variables are :math:`w` and :math:`b`. Any such line will do, so the
# objective is zero. This is a *feasibility* linear program.

import warnings

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_iris

import convexml as cm
from convexml.estimators import Perceptron

iris = load_iris()
petals, t = iris.data[:, 2:], np.repeat([-1, 1], 50)
X = petals[:100]  # setosa and versicolor


def separation(X, t):
    w, b = cp.Variable(2, name="w"), cp.Variable(name="b")
    return cm.Problem(cp.Minimize(0), [(cp.multiply(t, X @ w + b) >= 1).set_label("sides")])


by_hand = separation(X, t)
cm.show(by_hand, names=locals())
result = cm.solve(by_hand)
print(result)

# %%
# The derivation
# --------------
# Rosenblatt's rule needs no solver. Start from zero and go through the points. Wherever
# :math:`t_i g(x_i) \le 0`, update
#
# .. math:: w \leftarrow w + t_i x_i, \qquad b \leftarrow b + t_i.
#
# That raises :math:`t_i g(x_i)` by :math:`\|x_i\|^2 + 1`, though it may spoil other points. Stop
# after a pass with no mistake. If a separating line exists, that pass is sure to come.


def train(X, t, passes):
    w, b, mistakes = np.zeros(2), 0.0, []
    while len(mistakes) < passes and 0 not in mistakes[-1:]:
        mistakes.append(0)
        for point, side in zip(X, t, strict=True):
            if side * (point @ w + b) <= 0:
                w, b = w + side * point, b + side
                mistakes[-1] += 1
    return w, b, mistakes


w, b, mistakes = train(X, t, passes=100)
fitted = Perceptron().fit(X, t)
print("by hand:", w, b, "mistakes in each pass:", mistakes)
print("the library's:", fitted.coef_[0], fitted.intercept_[0])

# %%
# There is no closed form, as there are many answers. Once scaled, the rule's is one of them.

least = np.min(t * (X @ w + b))
print(cm.certify(by_hand, w=w / least, b=b / least))

# %%
# Distances
# ---------
# Two points on the line have :math:`(x - x')^T w = 0`, so :math:`w` is its *normal vector*. Walking
# a distance :math:`d` from the line along :math:`w / \|w\|` raises :math:`g` by :math:`d \|w\|`. So
# a point's signed distance is :math:`g(x) / \|w\|`, which is positive on the side that :math:`w`
# points to. The origin's is :math:`b / \|w\|`.

length, flower = np.linalg.norm(w), X[70]
distance = (flower @ w + b) / length
foot = flower - distance * w / length
print(f"flower: {distance:.3f}, origin: {b / length:.3f}, g at the foot: {abs(foot @ w + b):.3f}")
print("the library's:", fitted.distance([flower, [0, 0]]).round(3))

# %%
# Swapping solvers
# ----------------
# Every solver is right, and they need not agree on the line.

for solver in ["HIGHS", "CLARABEL", "PIQP"]:
    line = cm.solve(by_hand, solver=solver)
    print(f"{solver}: {line.status}, w = {line['w'].round(2)}, b = {line['b']:.2f}")

# %%
# A mistake to correct
# --------------------
# It is often said that the rule settles on a good line when there is no perfect one. In fact it
# never stops. Versicolor and virginica overlap, and every pass makes mistakes.

mixed = petals[50:]
_, _, endless = train(mixed, t, passes=1000)
print(f"{len(endless)} passes, and the fewest mistakes in any: {min(endless)}")

# %%
# Waiting cannot tell "never" from "not yet". The linear program can, and it names a few flowers
# that no line separates. The library's ``Perceptron`` asks it, and then stops with a warning.

try:
    cm.solve(separation(mixed, t), names={"X": mixed, "t": t})
except cm.InfeasibleError as error:
    print(error)

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    Perceptron().fit(mixed, iris.target_names[iris.target[50:]])
print(caught[0].message)

# %%
# The picture
# -----------

_, (left, right) = plt.subplots(1, 2, figsize=(12, 4), width_ratios=[2, 1], layout="constrained")
names = iris.target_names[iris.target[:100]]
cm.plot.boundary(Perceptron().fit(X, names), X, names, ax=left)
left.plot(*np.transpose([foot, flower]), "k:")
left.annotate("", foot + 0.6 * w / length, foot, arrowprops={"arrowstyle": "-|>", "lw": 2})
left.set(xlabel="petal length (cm)", ylabel="petal width (cm)", aspect=1)
left.set_title("The normal w (arrow) and a flower's distance (dots)")
right.plot(range(1, 201), endless[:200], label="overlapping")
right.plot(range(1, len(mistakes) + 1), mistakes, "o--", label="separable")
right.set(xscale="log", xlabel="pass", ylabel="mistakes", title="Only one run ends")
right.legend()
plt.show()

# %%
# Exercise
# --------
# Find a line for the logical AND: of the unit square's corners, only (1, 1) is positive. This try
# passes through two corners. Put your answer in its place.

exercise = separation(np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([-1, -1, -1, 1]))
first_try = cm.certify(exercise, w=[1, 1], b=-1)
print(first_try)

# %%
# One solution of many: take :math:`x_1 + x_2 = 1.5`, and double it to reach :math:`\pm 1`.

solution = cm.certify(exercise, w=[2, 2], b=-3)
print(solution)
