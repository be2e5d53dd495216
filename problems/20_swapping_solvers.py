"""
Swapping solvers
================

A problem says what we want, and not how to find it. Does the solver matter, and can we trust it?
"""

# %%
# The problem
# -----------
# We take one that nearly every solver accepts: ridge regression on the diabetes data. The variables
# are :math:`w` and :math:`b`, the objective is :math:`\|Xw + b - y\|^2 + \|w\|^2`, and there are no
# constraints. ``cm.plan`` tells who can take it, without solving it.

import time
import warnings

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

import convexml as cm

X, y = load_diabetes(return_X_y=True)
w, b = cp.Variable(10, name="w"), cp.Variable(name="b")
by_hand = cm.Problem(cp.Minimize(cp.sum_squares(X @ w + b - y) + cp.sum_squares(w)))
cm.show(by_hand, names=locals())
print(cm.plan(by_hand, names=locals()), cm.solve(by_hand), sep="\n")

# %%
# Every solver
# ------------
# The columns of :math:`X` have mean zero, so the gradient vanishes at :math:`b = \bar y` and
# :math:`w = (X^T X + I)^{-1} X^T y`. All the solvers find that point. They differ in time, and in
# how many digits are right.

problem = cm.ridge(X, y, lam=1)
result = cm.solve(problem)
formula = np.linalg.solve(X.T @ X + np.eye(10), X.T @ y)
print("distance to the formula:", np.linalg.norm(result["w"] - formula))
table = cm.compare(problem)
print(table)

# %%
# An "optimal" that is wrong
# --------------------------
# A solver says "optimal" when its own stopping rule is met, and such rules have absolute
# tolerances. Take a LASSO, and change the unit of :math:`y` by a factor of :math:`10^8`. With
# :math:`\lambda` changed alike, the answer should only be rescaled. But the objective is now so
# small that poor points pass. Here we call the solvers through cvxpy, at their defaults.

unit = 1e-8
right = unit * cm.solve(cm.lasso(X, y, lam=100))["w"]
tiny = cm.lasso(X, unit * y, lam=unit * 100)
for solver in ["PIQP", "CLARABEL"]:
    tiny.solve(solver=solver)
    error = np.linalg.norm(tiny["w"].value - right) / np.linalg.norm(right)
    print(f"{solver} says {tiny.status}, but w is off by {error:.0%}")
    print("   ", verdict := cm.certify(tiny))

# %%
# The certificate takes no one's word. The dual gives a lower bound on the optimum, as it did for
# the SVM, and the *gap* is the relative distance from the objective down to that bound.
# ``cm.solve`` says "optimal" only if the certificate holds.

checked = cm.solve(tiny)
error = np.linalg.norm(checked["w"] - right) / np.linalg.norm(right)
print(checked, f"w is off by {error:.0e}", sep="\n")

# %%
# Plugging in your own
# --------------------
# A solver has a name, says what it refuses, and returns a point. It sees the problem as a
# *structure*: a function of one vector :math:`z`. This one is gradient descent with momentum, in
# which each step keeps nine tenths of the last.


class Momentum:
    name = "momentum"

    def refusal(self, task):
        if task.structure is None or not all(t.function.smooth for t in task.structure.terms):
            return "it needs a smooth objective with no constraints"
        return None

    def solve(self, task):
        f, began, history = task.structure, time.perf_counter(), []
        z = velocity = np.zeros(f.width)
        for _ in range(task.options.get("steps", 300)):
            gradient = f.pull(f.gradients(f.residuals(z)))
            velocity = 0.9 * velocity - 0.001 * gradient
            z = z + velocity
            history.append(cm.Step(time.perf_counter() - began, f.value(z), np.nan))
        return cm.Answer(z=z, iterations=len(history), history=history)


ours = cm.solve(problem, Momentum())
print(ours)

# %%
# ``cm.register_solver(Momentum())`` would make it known as ``"momentum"``, and add it to every
# later ``cm.compare``. Either way it is checked like any other. Cut short, it is caught.

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always", cm.AccuracyWarning)
    hasty = cm.solve(problem, Momentum(), steps=60)
print(hasty.status, caught[0].message, sep="\n")

# %%
# Accuracy against time
# ---------------------
# On the left, lower and further left is better. The times are those of one run on a small problem,
# so do not read much into their order. On the right, momentum gains digits much faster than plain
# descent with the same step.

runs = {row.solver: row for row in table} | {"momentum": ours, "momentum, 60 steps": hasty}
with warnings.catch_warnings(action="ignore", category=cm.AccuracyWarning):
    plain = cm.solve(problem, "gradient_descent", step=0.001, max_iter=300)

_, axes = plt.subplots(1, 2, figsize=(13, 4.5), layout="constrained")
cm.plot.comparison(runs, ax=axes[0]).set_title("Accuracy against time")
descents = {"plain": plain, "momentum": ours, "exact": result}
cm.plot.convergence(descents, ax=axes[1]).set_title("Step by step")
plt.show()

# %%
# Exercise
# --------
# A solver calls this try optimal, for ridge through (0, 1), (1, 3) and (2, 4) with
# :math:`\lambda = 1`. Check it, and find the true answer.

exercise = cm.ridge([0, 1, 2], [1, 3, 4], lam=1)
first_try = cm.certify(exercise, w=[1.05], b=1.6)
print(first_try)

# %%
# The solution: on centred data :math:`w = 3 / (2 + 1)`, and the line passes through the means.

solution = cm.certify(exercise, w=[1], b=5 / 3)
print(solution)
