"""
Gradient descent
================

The gradient points uphill, so we step the other way. How far?
"""

# %%
# The problem
# -----------
# The variable is :math:`x`, the objective is :math:`f(x) = \|Ax - b\|^2`, and there are no
# constraints. With two unknowns, we can watch every step.

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import convexml as cm

A, b = np.array([[1.0, 0.0], [0.0, 2.0], [1.0, 2.0]]), np.array([4.0, 1.0, 6.0])

x = cp.Variable(2, name="x")
by_hand = cm.Problem(cp.Minimize(cp.sum_squares(A @ x - b)))
cm.show(by_hand, names=locals())
result = cm.solve(by_hand, solver="gradient_descent")
print(result)

# %%
# The derivation
# --------------
# Expand :math:`f(x + d)`. The term that is linear in :math:`d` is :math:`\nabla f^T d`, and the
# quadratic one is :math:`\frac12 d^T H d`, where :math:`H` is the Hessian.
#
# ====================  ======================  ================
# Function              Gradient                Hessian
# ====================  ======================  ================
# :math:`a^T x + c`     :math:`a`               :math:`0`
# :math:`x^T M x`       :math:`(M + M^T) x`     :math:`M + M^T`
# :math:`\|Ax - b\|^2`  :math:`2 A^T (Ax - b)`  :math:`2 A^T A`
# ====================  ======================  ================
#
# The second gradient is :math:`2Mx` only if :math:`M` is symmetric. Check any derivative that you
# work out against the slope between two nearby points.


def f(x):
    return np.sum((A @ x - b) ** 2)


def gradient(x):
    return 2 * A.T @ (A @ x - b)


def slopes(function, x, h=1e-5):
    return np.array([function(x + d) - function(x - d) for d in h * np.eye(len(x))]) / (2 * h)


a, M, H = np.array([3.0, -1.0]), np.array([[1.0, 4.0], [0.0, 2.0]]), 2 * A.T @ A
rules = {
    "affine": (lambda x: a @ x + 5, lambda x: a, np.zeros((2, 2))),
    "quadratic": (lambda x: x @ M @ x, lambda x: (M + M.T) @ x, M + M.T),
    "least squares": (f, gradient, H),
}
point = np.array([0.7, -1.3])
for name, (function, first, second) in rules.items():
    errors = abs(slopes(function, point) - first(point)), abs(slopes(first, point) - second)
    print(f"{name}: gradient off by {errors[0].max():.0e}, Hessian by {errors[1].max():.0e}")

# %%
# Our gradient vanishes where :math:`A^T A x = A^T b`, and that is where the descent ended.

best = np.linalg.solve(A.T @ A, A.T @ b)
print("distance to the formula:", np.linalg.norm(result["x"] - best))

# %%
# A mistake to correct
# --------------------
# A step is :math:`x \leftarrow x - t \nabla f`. To first order, it lowers :math:`f` by
# :math:`t \|\nabla f\|^2`. That is no rule for choosing :math:`t`: it promises more the farther we
# go, and holds only nearby. Armijo's condition is a rule. It asks that the *real* decrease be at
# least a share :math:`\alpha` of the promised one:
#
# .. math:: f(x - t \nabla f) \le f(x) - \alpha t \|\nabla f\|^2.
#
# *Backtracking* halves :math:`t` until that holds.


def decrease(x, t):
    return f(x) - f(x - t * gradient(x))


def promise(x, t):
    return t * gradient(x) @ gradient(x)


def backtrack(x, alpha=0.3):
    t = 1.0
    while decrease(x, t) < alpha * promise(x, t):
        t /= 2
    return t


start = np.zeros(2)
for t in [1, 1 / 2, 1 / 4, 1 / 8, 1 / 16]:
    print(f"t = {t:<6}: promised {promise(start, t):6.1f}, real {decrease(start, t):7.1f}")
print("backtracking takes t =", backtrack(start))

# %%
# The picture
# -----------
# A fixed step multiplies the error by :math:`I - tH`. So it converges only if :math:`t < 2 / L`,
# where :math:`L` is the Hessian's largest eigenvalue. Far below that it crawls, and just above it
# bounces out of the valley. Backtracking does not need to know :math:`L`.

print(f"2/L = {2 / np.linalg.eigvalsh(H).max():.3f}")
steps = {"Too small: t = 0.005": lambda x: 0.005, "Too large: t = 0.118": lambda x: 0.118}
_, axes = plt.subplots(1, 3, figsize=(11, 4.4), layout="constrained")
for ax, (name, step) in zip(axes, (steps | {"Backtracking": backtrack}).items(), strict=True):
    way = [start]
    for _ in range(15):
        way.append(way[-1] - step(way[-1]) * gradient(way[-1]))
    print(f"{name}: f goes from {f(start):.2f} to {f(way[-1]):.2f} (the least is {f(best):.2f})")
    cm.plot.contours(by_hand, limits=((-1, 8), (-4, 5)), ax=ax).get_legend().remove()
    ax.plot(*np.transpose(way), "o-", color="C1", markersize=3)
    ax.set(xlabel="x₁", ylabel="x₂", title=name, aspect=1)
plt.suptitle("Fifteen steps from the origin towards the optimum ★")
plt.show()

# %%
# Swapping solvers
# ----------------
# The library's ``gradient_descent`` backtracks unless it is given a ``step``, and stops a step that
# diverges. Solvers that use the Hessian have no step to tune.

try:
    cm.solve(by_hand, solver="gradient_descent", step=0.118)
except cm.SolveError as error:
    print(error)
print(cm.compare(by_hand))

# %%
# Exercise
# --------
# Minimise :math:`z_1^2 + 2 z_1 z_2 + 2 z_2^2 - 2 z_1`. Its quadratic part is :math:`z^T M z` for an
# :math:`M` with the rows (1, 2) and (0, 2). This try takes that part's gradient to be :math:`2Mz`.
# Put your answer in its place.

z = cp.Variable(2, name="z")
exercise = cm.Problem(cp.Minimize(cp.square(z[0] + z[1]) + cp.square(z[1]) - 2 * z[0]))
first_try = cm.certify(exercise, z=[1, 0])
print(first_try)

# %%
# The solution: solve :math:`(M + M^T) z = (2, 0)`.

solution = cm.certify(exercise, z=[2, -1])
print(solution)
