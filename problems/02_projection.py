"""
Projection
==========

Which point of a line, or of a plane, is nearest to a given point?
"""

# %%
# The problem
# -----------
# The columns of :math:`A` span a plane through the origin, and :math:`x` lies off it. The variables
# are a point :math:`p` and its coordinates :math:`c`. The objective is :math:`\|p - x\|^2`, and the
# constraint :math:`p = Ac` keeps the point in the plane.

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import convexml as cm

A = np.array([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]])
x = np.array([6.0, 0.0, 0.0])

p, c = cp.Variable(3, name="p"), cp.Variable(2, name="c")
by_hand = cm.Problem(cp.Minimize(cp.sum_squares(p - x)), [p == A @ c])
cm.show(by_hand, names=locals())
print(cm.solve(by_hand))

# %%
# First, onto a line
# ------------------
# With one column :math:`y`, the point is :math:`p = cy`. The derivative of :math:`\|cy - x\|^2` is
# :math:`2 y^T (cy - x)`, which vanishes at :math:`c = y^T x / y^T y`. So :math:`p = Px`, with
#
# .. math:: P = \frac{y y^T}{y^T y}.
#
# The numerator is a matrix, and the denominator a number. ``cm.projection`` builds the problem.

y, point = np.array([2.0, 1.0]), np.array([3.0, 4.0])
foot = cm.solve(cm.projection(point, y))["p"]
print("by the solver:", foot, "by the formula:", np.outer(y, y) / (y @ y) @ point)

# %%
# Then onto a span
# ----------------
# The gradient of :math:`\|Ac - x\|^2` vanishes where :math:`A^T (x - Ac) = 0`. In words, the
# residual :math:`x - p` is orthogonal to every column. If the columns are independent,
#
# .. math:: p = Px, \qquad P = A (A^T A)^{-1} A^T.

problem = cm.projection(x, A)
result = cm.solve(problem)
P = A @ np.linalg.solve(A.T @ A, A.T)
print("p =", result["p"], "c =", result["c"])
print("distance to the formula:", np.linalg.norm(result["p"] - P @ x))
print("the library's own check:", result.closed_form_error)

# %%
# A point in the plane is its own projection, so projecting twice changes nothing: :math:`P^2 = P`.
# And the right angle gives Pythagoras' rule, :math:`\|x\|^2 = \|p\|^2 + \|x - p\|^2`.

residual = x - result["p"]
print("P² = P:", np.allclose(P @ P, P))
print("the residual is orthogonal to the columns:", np.allclose(A.T @ residual, 0))
print(f"{x @ x:g} = {result['p'] @ result['p']:g} + {residual @ residual:g}")

# %%
# It is tempting to project onto each column and add. That works only for orthogonal columns, such
# as those of :math:`Q` in :math:`A = QR`, which span the same plane.

for name, columns in [("A", A), ("Q", np.linalg.qr(A).Q)]:
    total = sum(y * (y @ x) / (y @ y) for y in columns.T)
    print(f"adding over the columns of {name}:", total.round(6))

# %%
# Swapping solvers
# ----------------

print(cm.compare(problem))

# %%
# The picture
# -----------
# Back to the line. Grow a circle around :math:`x`: it first touches the line at :math:`p`, where
# its radius is at a right angle to the line.

_, ax = plt.subplots(layout="constrained")
ax.axline((0, 0), y, color="0.4", label="the line through y")
ax.add_patch(plt.Circle(point, np.linalg.norm(point - foot), fill=False, color="0.6", ls=":"))
ax.plot(*np.transpose([point, foot]), "--", color="C3", label="the residual x − p")
for name, end, colour in [("x", point, "C0"), ("p = Px", foot, "C1"), ("y", y, "k")]:
    ax.annotate("", end, (0, 0), arrowprops={"arrowstyle": "-|>", "color": colour, "lw": 2})
    ax.annotate(name, end, (8, -12), textcoords="offset points", color=colour, size="large")
ax.set(xlim=(-0.5, 7), ylim=(-0.5, 6.5), xlabel="x₁", ylabel="x₂", aspect=1)
ax.set_title("The nearest point of a line")
ax.legend(loc="lower right")
plt.show()

# %%
# Exercise
# --------
# Project :math:`x = (1, 2, 6)` onto the line through :math:`y = (1, 1, 1)`. This try forgets to
# divide by :math:`y^T y`. Put your answer in its place.

exercise = cm.projection([1, 2, 6], [1, 1, 1])
first_try = cm.certify(exercise, p=[9, 9, 9], c=[9])
print(first_try)

# %%
# The solution: :math:`c = 9 / 3`. Projecting onto a vector of ones takes the mean.

solution = cm.certify(exercise, p=[3, 3, 3], c=[3])
print(solution)
