"""
Kernels
=======

No line separates a ring from its centre. Can we use many more features without computing them?
"""

# %%
# A feature map
# -------------
# A circle is a plane in the features :math:`\varphi(x) = (x_0, x_1, x_0^2, x_1^2, x_0 x_1)`, so a
# linear SVM on those can draw one.

from math import comb

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_circles

import convexml as cm

X, y = make_circles(60, noise=0.1, factor=0.4, random_state=0)
t, C, (x0, x1) = 2 * y - 1, 10, X.T
lifted = np.column_stack([x0, x1, x0**2, x1**2, x0 * x1])
for name, features in {"x": X, "φ(x)": lifted}.items():
    model = cm.solve(cm.soft_margin_svm(features, t, C=C)).model
    print(f"on {name}: accuracy {np.mean(model.predict(features) == t):.0%}")

# %%
# The derivation
# --------------
# The dual of the last lesson sees the points only through inner products. So all it needs is the
# *kernel* :math:`k(x, z) = \varphi(x)^T \varphi(z)`. Expand :math:`(x^T z + 1)^2`, and you find the
# inner product of the same five features, rescaled, and a constant:
#
# .. math:: \varphi(x) = (\sqrt2 x_0, \sqrt2 x_1, x_0^2, x_1^2, \sqrt2 x_0 x_1, 1).

kernel = cm.kernels.Polynomial(degree=2, c=1)
K = kernel(X, X)
Phi = np.column_stack([lifted * np.sqrt([2, 2, 1, 1, 2]), np.ones(len(X))])
print("distance from K to ΦΦᵀ:", np.linalg.norm(K - Phi @ Phi.T))

# %%
# For :math:`d` inputs, :math:`(x^T z + c)^m` stands for :math:`\binom{d + m}{m}` features, yet
# costs one inner product of length :math:`d`. The RBF kernel :math:`e^{-\gamma \|x - z\|^2}` stands
# for infinitely many. The price is the *Gram matrix* :math:`K_{ij} = k(x_i, x_j)`, with :math:`n^2`
# entries for :math:`n` rows.

for d, m in [(2, 2), (64, 3), (784, 5)]:
    print(f"d = {d}, degree {m}: {comb(d + m, m):,} features")

# %%
# The problem
# -----------
# The variable is :math:`\alpha`, the objective is
# :math:`\sum_i \alpha_i - \frac12 (t \circ \alpha)^T K (t \circ \alpha)`, and the constraints are
# still :math:`0 \le \alpha \le C` and :math:`t^T \alpha = 0`. A new point scores
# :math:`\sum_i \alpha_i t_i k(x_i, x) + b`, just as it does with the explicit features.

alpha = cp.Variable(len(X), name="alpha")
bound = cp.sum(alpha) - 0.5 * cp.quad_form(cp.multiply(t, alpha), K, assume_PSD=True)
by_hand = cm.Problem(cp.Maximize(bound), [alpha >= 0, alpha <= C, t @ alpha == 0])
cm.show(by_hand, names=locals())
print(cm.solve(by_hand))

problem = cm.kernel_svm(X, t, kernel=kernel, C=C)
result, explicit = cm.solve(problem), cm.solve(cm.soft_margin_svm(Phi, t, C=C))
difference = result.model.decision_function(X) - explicit.model.decision_function(Phi)
print(f"optimum by the kernel {result.value:.6f}, by the features {explicit.value:.6f}")
print("largest difference in a score:", np.abs(difference).max())

# %%
# Swapping solvers
# ----------------

print(cm.compare(problem))

# %%
# Two mistakes to correct
# -----------------------
# :math:`\varphi` is the feature map, not the kernel. It takes one point and gives a vector. The
# kernel takes two points and gives a number.

print("φ(x) =", Phi[0].round(2), " φ(z) =", Phi[1].round(2), " k(x, z) =", K[0, 1].round(2))

# %%
# Mercer's condition says which functions are kernels: every Gram matrix must be symmetric and
# *positive semidefinite*, since :math:`v^T K v = \|\Phi^T v\|^2 \ge 0`. That also makes the dual's
# objective concave. It does not ask for non-negative entries: :math:`xz` has negative ones and is a
# kernel, while :math:`|x - z|` has none and is not.

points = np.array([[-1.0], [1.0]])
for name, k in {"xz": cm.kernels.Linear(), "|x − z|": lambda A, B: abs(A - B.T)}.items():
    gram, verdict = k(points, points), cm.kernels.mercer(k, points)
    print(f"{name}: K = {gram.tolist()}, positive semidefinite: {verdict.psd}")
v = verdict.witness
print(f"the evidence: v = {v.round(3)} has vᵀKv = {v @ gram @ v:.1f}")

# %%
# Kernel ridge
# ------------
# Ridge regression's :math:`w` is also a combination of the rows, :math:`w = \Phi^T \alpha`. Its
# objective becomes :math:`\|K \alpha - y\|^2 + \lambda \alpha^T K \alpha`, whose gradient
# :math:`2K ((K + \lambda I) \alpha - y)` vanishes at
#
# .. math:: \alpha = (K + \lambda I)^{-1} y.

rng, rbf = np.random.default_rng(0), cm.kernels.RBF(gamma=1)
x = rng.uniform(-3, 3, (40, 1))
wave = np.sin(2 * x[:, 0]) + rng.normal(0, 0.2, 40)
ridge = cm.solve(cm.kernel_ridge(x, wave, kernel=rbf, lam=0.1))
formula = np.linalg.solve(rbf(x, x) + 0.1 * np.eye(40), wave)
print("distance to the formula:", np.linalg.norm(ridge["alpha"] - formula))

# %%
# The picture
# -----------

_, panels = plt.subplot_mosaic("AB;CC", figsize=(11, 7), layout="constrained")
cm.plot.boundary(result, X, t, ax=panels["A"]).set_title("Polynomial kernel of degree 2")
radial = cm.solve(cm.kernel_svm(X, t, kernel=rbf, C=C))
cm.plot.boundary(radial, X, t, ax=panels["B"]).set_title("RBF kernel")
cm.plot.fit(ridge, x, wave, ax=panels["C"]).set(xlabel="x", title="Kernel ridge, RBF kernel")
plt.show()

# %%
# Exercise
# --------
# Fit kernel ridge to the points (0, 1) and (1, 4), with :math:`k(x, z) = (xz + 1)^2` and
# :math:`\lambda = 1`. This try forgets :math:`\lambda`.

exercise = cm.kernel_ridge([0, 1], [1, 4], kernel=kernel, lam=1)
first_try = cm.certify(exercise, alpha=[0, 1])
print(first_try)

# %%
# The solution: :math:`K + I` has the rows (2, 1) and (1, 5).

solution = cm.certify(exercise, alpha=[1 / 9, 7 / 9])
print(solution)
