"""
Logistic regression
===================

A line says which class a point is in. How *likely* is it to be in that class?
"""

# %%
# The problem
# -----------
# The sigmoid :math:`\sigma(s) = 1 / (1 + e^{-s})` turns a score into a probability. With
# :math:`t = \pm 1` and :math:`m_i = t_i (x_i^T w + b)`, the model gives row :math:`i`'s own class
# the probability :math:`\sigma(m_i)`. The likelihood is :math:`\prod_i \sigma(m_i)`, and its
# logarithm, :math:`-\sum_i \log(1 + e^{-m_i})`, is concave. That is the objective. The variables
# are :math:`w` and :math:`b`, and there are no constraints. We tell two irises apart by petal
# length.

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit
from sklearn.datasets import load_iris

import convexml as cm

flowers, species = load_iris(return_X_y=True)
X, t = flowers[50:, [2]], np.where(species[50:] == 2, 1, -1)

w, b = cp.Variable(1, name="w"), cp.Variable(name="b")
log_likelihood = -cp.sum(cp.logistic(-cp.multiply(t, X @ w + b)))
by_hand = cm.Problem(cp.Minimize(-log_likelihood))
cm.show(by_hand, names=locals())
print(cm.solve(by_hand))

# %%
# The derivation
# --------------
# Let :math:`A = [X\ 1]`, :math:`z = (w, b)` and :math:`p = \sigma(Az)`, and let :math:`y` be the
# class as 0 or 1. The gradient is :math:`A^T (p - y)`, and the Hessian is :math:`A^T D A` with
# :math:`D = \operatorname{diag}(p (1 - p))`. No formula gives :math:`z` outright, but it is the
# fixed point of Newton's step, which is a reweighted least squares fit:
#
# .. math:: z \leftarrow z + (A^T D A)^{-1} A^T (y - p).

problem = cm.logistic(X, t)
result = cm.solve(problem)
A, y, z = np.column_stack([X, np.ones(len(X))]), (t + 1) / 2, np.zeros(2)
for _ in range(12):
    p = expit(A @ z)
    z += np.linalg.solve(A.T * (p * (1 - p)) @ A, A.T @ (y - p))
print("by Newton's steps:", z, "by the solver:", result["w"], result["b"])
print("the library's own check:", result.closed_form_error)

# %%
# Swapping solvers
# ----------------

print(cm.compare(problem))

# %%
# A mistake to correct
# --------------------
# The likelihood is maximised. What we minimise is its *negative* logarithm. Every other point is
# less likely, and minimising the likelihood itself would run off to ever worse fits.

print("maximum log-likelihood:", cm.solve(cm.Problem(cp.Maximize(log_likelihood))).value)
for scale in [2, 1, 0.5, 0, -1]:
    print(f"{scale:4} times the answer: {-np.logaddexp(0, -scale * t * (A @ z)).sum():8.2f}")

# %%
# Every point counts
# ------------------
# An SVM ignores the points beyond its margin. In the gradient above, every point has a say. Drop
# all but the SVM's support vectors, and only the logistic fit moves.

keep = cm.solve(cm.soft_margin_svm(X, t, C=10)).model.support
for name, rows in [("all rows", slice(None)), ("support vectors", keep)]:
    svm = cm.solve(cm.soft_margin_svm(X[rows], t[rows], C=10))
    fit = cm.solve(cm.logistic(X[rows], t[rows]))
    print(f"{name}: SVM w = {svm['w'][0]:.3f}, logistic w = {fit['w'][0]:.3f}")

# %%
# Separable data
# --------------
# If a line separates the classes, doubling :math:`w` and :math:`b` always raises the likelihood, so
# no best fit exists. A penalty brings it back.

try:
    cm.solve(cm.logistic(flowers[:100, [2]], species[:100]))
except cm.UnboundedError as error:
    print(error)
print(cm.solve(cm.logistic(flowers[:100, [2]], species[:100], l2=1)))

# %%
# The picture
# -----------
# On the right are the two losses as functions of :math:`m`. The SVM's hinge is flat beyond the
# margin. The logistic loss never is, which is why every point counts.

lengths = np.linspace(3, 7, 200)
_, (ax, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
ax.plot(lengths, result.model.predict_proba(lengths)[:, 1], "k", label="fitted probability")
ax.scatter(X, y, alpha=0.3, label="flowers")
ax.set(xlabel="petal length (cm)", ylabel="probability of virginica", title="The fitted sigmoid")
ax.legend(loc="center left")
m = np.linspace(-2, 4, 121)
right.plot(m, np.logaddexp(0, -m), label="logistic")
right.plot(m, np.maximum(0, 1 - m), "--", label="hinge")
right.set(xlabel="m", ylabel="loss", title="What one point costs")
right.legend()
plt.show()

# %%
# Exercise
# --------
# At :math:`x = 0`, one of two rows is positive. At :math:`x = 1`, three of four are. Find :math:`w`
# and :math:`b`. This try mistakes probabilities for scores.

exercise = cm.logistic([0, 0, 1, 1, 1, 1], [0, 1, 0, 1, 1, 1])
first_try = cm.certify(exercise, w=[0.25], b=0.5)
print(first_try)

# %%
# The solution: scores are log-odds, so :math:`b = \log 1` and :math:`w + b = \log 3`.

solution = cm.certify(exercise, w=[np.log(3)], b=0)
print(solution)
