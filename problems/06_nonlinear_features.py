"""
Nonlinear features
==================

The data follows a curve. Do we need a new method?
"""

# %%
# The problem
# -----------
# No. Replace each :math:`x` by features :math:`\phi(x)`, such as :math:`(x, x^2, x^3)`, and predict
# :math:`\phi(x)^T w + b`. That is a curve in :math:`x`, but :math:`x` is data. The variables are
# :math:`w` and :math:`b`, and it is linear in those. With the features as the rows of :math:`\Phi`,
# the objective is :math:`\|\Phi w + b - y\|^2`, with no constraints: linear regression.
#
# We draw 20 noisy points of a sine wave to fit, and 500 more to test on.

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import convexml as cm

rng = np.random.default_rng(2)
x, x_test = np.r_[-1, rng.uniform(-1, 1, 18), 1], np.linspace(-1, 1, 500)
y, y_test = (np.sin(np.pi * s) + rng.normal(0, 0.2, len(s)) for s in (x, x_test))
Phi = np.column_stack([x, x**2, x**3])

w, b = cp.Variable(3, name="w"), cp.Variable(name="b")
by_hand = cm.Problem(cp.Minimize(cp.sum_squares(Phi @ w + b - y)))
cm.show(by_hand, names=locals())
print(cm.solve(by_hand))

# %%
# The derivation
# --------------
# There is nothing new to derive. With :math:`A = [\Phi\ 1]`, the normal equations are
# :math:`A^T A (w, b) = A^T y`. ``cm.features.polynomial`` builds :math:`\Phi`.

problem = cm.least_squares(cm.features.polynomial(x, 3), y)
result = cm.solve(problem)
A = np.column_stack([Phi, np.ones(len(x))])
formula = np.linalg.solve(A.T @ A, A.T @ y)
print("distance to the formula:", np.linalg.norm(np.append(result["w"], result["b"]) - formula))
print("the library's own check:", result.closed_form_error)

# %%
# Swapping solvers
# ----------------

print(cm.compare(problem))

# %%
# Bumps in place of powers
# ------------------------
# A *radial basis function* (RBF) is a bump of bandwidth :math:`\sigma` around a centre :math:`c_j`:
#
# .. math:: \phi_j(x) = \exp(-\|x - c_j\|^2 / 2 \sigma^2).
#
# It is still linear regression. That gives us three knobs: the degree of a polynomial, the count of
# bumps, and their bandwidth. To vary the count, we space the bumps evenly and make them as wide as
# their gaps. To vary the bandwidth, we put a bump on every data point. Twenty bumps could pass
# through any twenty points, so there we add :math:`0.01 \|w\|^2`, the next lesson's penalty.


def by_count(points, count):
    return cm.features.rbf(points, np.linspace(-1, 1, count), sigma=2 / (count - 1))


def by_bandwidth(points, sigma):
    return cm.features.rbf(points, x, sigma)


knobs = {
    "degree": (cm.features.polynomial, [1, 3, 12], 0),
    "count": (by_count, [2, 5, 14], 0),
    "bandwidth": (by_bandwidth, [3, 0.5, 0.01], 0.01),
}

# %%
# The picture
# -----------
# From left to right, each model gets more supple, and its root mean square error on the fitted
# points falls. Its error on new points falls to near the noise, 0.2, and then rises again: the
# curves on the right have learnt the noise. That is *overfitting*, and only new points reveal it.

_, axes = plt.subplots(3, 3, figsize=(10, 8), sharex=True, sharey=True, layout="constrained")
for row, (knob, (features, settings, lam)) in zip(axes, knobs.items(), strict=True):
    for ax, setting in zip(row, settings, strict=True):
        model = cm.solve(cm.ridge(features(x, setting), y, lam=lam)).model
        fitted, curve = (model.predict(features(s, setting)) for s in (x, x_test))
        train, test = np.sqrt([np.mean((fitted - y) ** 2), np.mean((curve - y_test) ** 2)])
        print(f"{knob} {setting}: error {train:.2f} on the fitted points, {test:.2f} on new ones")
        ax.plot(x_test, np.sin(np.pi * x_test), "--", color="0.5", label="truth")
        ax.plot(x, y, "o", markersize=4, zorder=3, label="data")
        ax.plot(x_test, curve, label="fit")
        ax.set(ylim=(-2, 2), xlabel="x", ylabel="y")
        ax.set_title(f"{knob} {setting}: test error {test:.2f}")
        ax.label_outer()
axes[0, 0].legend()
plt.show()

# %%
# Exercise
# --------
# Fit a parabola to :math:`x = (-1, 0, 1)` and :math:`y = (2, 1, 4)`. This try is the best straight
# line. Put your answer in its place.

exercise = cm.least_squares(cm.features.polynomial([-1, 0, 1], 2), [2, 1, 4])
first_try = cm.certify(exercise, w=[1, 0], b=7 / 3)
print(first_try)

# %%
# The solution: three coefficients fit any three such points exactly, here by :math:`1 + x + 2x^2`.
# So an error of zero on the fitted points proves nothing about new ones.

solution = cm.certify(exercise, w=[1, 2], b=1)
print(solution)
