"""
Linear regression
=================

How does the progress of diabetes depend on a patient's body mass index, and on nine other
measurements?
"""

# %%
# The problem
# -----------
# Each row of :math:`X` is a patient, and we predict :math:`y` by :math:`Xw + b`. The variables are
# the coefficients :math:`w` and the intercept :math:`b`. The objective is the sum of the squared
# residuals. There are no constraints.

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

import convexml as cm

data = load_diabetes(scaled=False)
X, y = data.data, data.target

w, b = cp.Variable(10, name="w"), cp.Variable(name="b")
by_hand = cm.Problem(cp.Minimize(cp.sum_squares(X @ w + b - y)))
cm.show(by_hand, names=locals())
print(cm.solve(by_hand))

# %%
# One feature
# -----------
# The derivative in :math:`b` vanishes when the line passes through the means, so
# :math:`b = \bar y - w \bar x`. Then the derivative in :math:`w` vanishes at
#
# .. math:: w = \frac{\sum_i (x_i - \bar x)(y_i - \bar y)}{\sum_i (x_i - \bar x)^2}.
#
# ``cm.least_squares`` builds the problem.

x = X[:, data.feature_names.index("bmi")]
line = cm.solve(cm.least_squares(x, y))
slope = (x - x.mean()) @ (y - y.mean()) / np.sum((x - x.mean()) ** 2)
print(f"by the formula: w = {slope:.4f}, b = {y.mean() - slope * x.mean():.4f}")
print(f"by the solver:  w = {line['w'][0]:.4f}, b = {line['b']:.4f}")

# %%
# Many features
# -------------
# Let :math:`A = [X\ 1]` and :math:`z = (w, b)`. The gradient of :math:`\|Az - y\|^2` vanishes at
# the *normal equations*
#
# .. math:: A^T A z = A^T y.
#
# They say that the residual is orthogonal to every column: the fit is the projection of :math:`y`
# onto their span.

problem = cm.least_squares(X, y)
result = cm.solve(problem)
A = np.column_stack([X, np.ones(len(X))])
z = np.linalg.solve(A.T @ A, A.T @ y)
print("distance to the formula:", np.linalg.norm(np.append(result["w"], result["b"]) - z))
print("the library's own check:", result.closed_form_error)

# %%
# A coefficient is the change in the prediction for one unit of its feature, *with the others held
# fixed*. That of bmi falls from 10.2 to 5.6 once the features that go with it are in the model.
# A standard error says how much a coefficient would vary from one sample of patients to the next.

errors = result.summary().standard_errors
for j, name in enumerate(data.feature_names):
    print(f"{name:>4}: {result['w'][j]:6.2f} ± {errors[f'w[{j}]']:.2f}")

# %%
# Swapping solvers
# ----------------
# Gradient descent finds the same answer. It is slow when features have different scales, so we
# standardise them, and take the coefficients back to their units afterwards.

scales = X.std(axis=0)
standard = cm.least_squares((X - X.mean(axis=0)) / scales, y)
for solver in ["gradient_descent", "CLARABEL"]:
    other = cm.solve(standard, solver=solver)
    print(f"{solver} to the formula: {np.linalg.norm(other['w'] / scales - z[:-1]):.0e}")
print(cm.compare(standard))

# %%
# A mistake to correct
# --------------------
# :math:`(X^T X)^{-1} X^T y` is a formula to read, not to run. A float has 16 digits, and a matrix
# of condition number :math:`10^k` can cost :math:`k` of them. Forming :math:`X^T X` *squares* the
# condition number, and so loses twice as many. Here two columns are nearly equal, and the true
# coefficients are all 1. Factoring :math:`X` itself, as ``lstsq`` does, keeps about twice the
# digits.

u, v, noise = np.random.default_rng(0).normal(size=(3, 100))
close = np.column_stack([u, u + 1e-5 * noise, v])
exact = close @ np.ones(3)
print(f"condition of X: {np.linalg.cond(close):.0e}, of X'X: {np.linalg.cond(close.T @ close):.0e}")
answers = {
    "inverting X'X": np.linalg.inv(close.T @ close) @ (close.T @ exact),
    "lstsq": np.linalg.lstsq(close, exact)[0],
    "cm.solve": cm.solve(cm.least_squares(close, exact, intercept=False))["w"],
}
for name, answer in answers.items():
    print(f"{name}: error {np.abs(answer - 1).max():.0e}")

# %%
# The picture
# -----------
# With ten features there is no line to draw, so we plot the truth against the prediction.
# :math:`R^2` is the share of the variance that the fit explains.

_, axes = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
for ax, name, fit in zip(axes, ["One feature", "Ten features"], [line, result], strict=True):
    cm.plot.fit(fit, ax=ax)
    ax.set(
        ylabel="progress after a year", title=f"{name}: R² = {1 - fit.value / len(y) / y.var():.2f}"
    )
axes[0].set_xlabel("body mass index")
axes[1].set_xlabel("predicted progress")
plt.show()

# %%
# Exercise
# --------
# Fit a line to :math:`x = (0, 1, 2)` and :math:`y = (1, 1, 4)`. This try joins the first point to
# the last. Put your answer in its place.

exercise = cm.least_squares([0, 1, 2], [1, 1, 4])
first_try = cm.certify(exercise, w=[1.5], b=1)
print(first_try)

# %%
# The solution: the slope was right, but the line must pass through the means, (1, 2).

solution = cm.certify(exercise, w=[1.5], b=0.5)
print(solution)
