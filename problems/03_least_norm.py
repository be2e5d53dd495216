"""
Least norm
==========

With fewer equations than unknowns, :math:`Ax = y` has many solutions. Which is the shortest?
"""

# %%
# The problem
# -----------
# Push a unit mass for ten seconds, with the force :math:`x_i` in second :math:`i`, so that it ends
# at rest, one metre away. That is two equations in ten unknowns. The variable is :math:`x`, the
# objective is the effort :math:`\|x\|^2`, and the constraint is :math:`Ax = y`.

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import convexml as cm

A = np.array([np.arange(9.5, 0, -1), np.ones(10)])  # the final position and speed
y = np.array([1.0, 0.0])

x = cp.Variable(10, name="x")
by_hand = cm.Problem(cp.Minimize(cp.sum_squares(x)), [A @ x == y])
cm.show(by_hand, names=locals())
print(cm.solve(by_hand))

# %%
# The derivation
# --------------
# The Lagrangian is :math:`x^T x + \nu^T (Ax - y)`. Its gradient in :math:`x` vanishes at
# :math:`x = -A^T \nu / 2`. Then :math:`Ax = y` gives :math:`\nu = -2 (AA^T)^{-1} y`, and so
#
# .. math:: x = A^T (AA^T)^{-1} y.
#
# ``cm.least_norm`` builds the same problem. Both :math:`x` and :math:`\nu` agree with the formula.

problem = cm.least_norm(A, y)
result = cm.solve(problem)
nu = -2 * np.linalg.solve(A @ A.T, y)
print("multipliers:", result.multiplier("equations"), "by formula:", nu)
print("distance to the formula:", np.linalg.norm(result["x"] + A.T @ nu / 2))
print("the library's own check:", result.closed_form_error)

# %%
# ``cm.kkt`` derives the same conditions for any problem, and says how well the answer meets them.

print(cm.kkt(problem))

# %%
# Swapping solvers
# ----------------

print(cm.solve(problem, solver="OSQP"))
print(cm.compare(problem))

# %%
# A mistake to correct
# --------------------
# :math:`(A^T A)^{-1} A^T y` is the formula of least squares, for *more* equations than unknowns.
# Here :math:`A^T A` is 10 by 10 but has rank 2, so it has no inverse. :math:`AA^T` does.

for name, M in [("A'A", A.T @ A), ("AA'", A @ A.T)]:
    print(f"{name}: size {len(M)}, rank {np.linalg.matrix_rank(M)}")

# %%
# The picture
# -----------
# One push and one pull also solve the equations, with more effort.

jolt = np.array([1, 0, 0, 0, 0, 0, 0, 0, 0, -1]) / 9
_, ax = plt.subplots(layout="constrained")
for name, force in [("least norm", result["x"]), ("push, coast, pull", jolt)]:
    ax.stairs(force, baseline=None, linewidth=2, label=f"{name}: effort {force @ force:.4f}")
ax.set(xlabel="time (s)", ylabel="force (N)", title="Two ways to move one metre and stop")
ax.legend()
plt.show()

# %%
# Exercise
# --------
# Find the shortest :math:`x` with :math:`x_1 + 2 x_2 + 2 x_3 = 9`. This try solves the equation,
# but fails the certificate. Put your answer in its place.

exercise = cm.least_norm([[1, 2, 2]], [9])
first_try = cm.certify(exercise, x=[9, 0, 0])
print(first_try)

# %%
# The solution: :math:`AA^T = 9`, so :math:`x = A^T`.

solution = cm.certify(exercise, x=[1, 2, 2])
print(solution)
