"""
Anatomy of a problem
====================

Three villages will share one well. Where should it be dug, and how do we know that no spot is
better?
"""

# %%
# The problem
# -----------
# Every optimisation problem has three parts.
#
# - The **decision variables** are what we choose: the well's position :math:`x`.
# - The **objective** scores a choice: :math:`f(x) = \sum_i \|x - v_i\|^2`, the squared distances to
#   the villages :math:`v_i`.
# - The **constraints** say what is allowed: our land is :math:`x \ge 0`, :math:`x_1 + x_2 \le 3`.
#
# Everything else, such as the villages, is data.

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import convexml as cm

villages = np.array([[0.0, 3.0], [2.0, 0.0], [4.0, 3.0]])
a, b, c = villages

x = cp.Variable(2, name="x")
f = cp.sum_squares(x - a) + cp.sum_squares(x - b) + cp.sum_squares(x - c)
fence = (cp.sum(x) <= 3).set_label("fence")
by_hand = cm.Problem(cp.Minimize(f), [fence, x >= 0])
cm.show(by_hand, names=locals())
result = cm.solve(by_hand)
print(result)

# %%
# Convex sets and functions
# -------------------------
# A *set* is convex if it holds the segment between any two of its points. Our triangle does, and a
# ring does not. A *function* is convex if no chord passes below its graph:
#
# .. math:: f(\theta p + (1 - \theta) q) \le \theta f(p) + (1 - \theta) f(q),
#           \qquad 0 \le \theta \le 1.
#
# A *problem* is convex if it minimises a convex function over a convex set. Then every local
# minimum :math:`p` is global. If some :math:`q` were better, the segment to it would be allowed,
# the chord would fall all along it, and points as near to :math:`p` as we like would be better too.
#
# The function on the right is not convex. It is flat in three places, and only one is the minimum.

s = np.linspace(-1.6, 1.6, 200)
curves = {"Convex": [1, 0, 1, 1, 0], "Not convex": [1, 0, -2, 0.5, 0]}
_, axes = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
for ax, (name, powers) in zip(axes, curves.items(), strict=True):
    roots = np.roots(np.polyder(powers))
    flat, ends = roots[np.isreal(roots)].real, [-1.3, 1.2]
    ax.plot(s, np.polyval(powers, s))
    ax.plot(ends, np.polyval(powers, ends), "--", label="a chord")
    ax.plot(flat, np.polyval(powers, flat), "ko", label="zero slope")
    ax.set(xlabel="x", ylabel="f(x)", title=name)
    ax.legend(loc="upper center")
plt.show()

# %%
# The derivation
# --------------
# A smooth convex function lies above its tangents: :math:`f(q) \ge f(p) + \nabla f(p)^T (q - p)`.
# So without constraints, :math:`\nabla f = 0` is all that we need. Here
# :math:`\nabla f = 6 (x - \bar v)`, and the best spot is the villages' mean, (2, 2).

print("without constraints:", cm.solve(cm.Problem(cp.Minimize(f)))["x"])

# %%
# That is beyond the fence, so the well goes on the fence, which pushes back with a *multiplier*
# :math:`\mu \ge 0`. The equations :math:`6 (x - \bar v) + \mu (1, 1) = 0` and :math:`x_1 + x_2 = 3`
# give :math:`x = (1.5, 1.5)` and :math:`\mu = 3`. The multiplier is a price: moving the fence out
# by 0.01 saves about 0.03.

print("distance to the formula:", np.linalg.norm(result["x"] - [1.5, 1.5]))
print(f"multiplier: {result.multiplier(fence):.4f}")
wider = cm.solve(cm.Problem(cp.Minimize(f), [cp.sum(x) <= 3.01, x >= 0]))
print(f"saved by the wider land: {result.value - wider.value:.4f}")

# %%
# The picture
# -----------
# The level curves of :math:`f` are circles around the mean. The answer is where they first touch
# the land.

_, ax = plt.subplots(layout="constrained")
cm.plot.contours(result, limits=((-0.5, 4.5), (-0.5, 4)), ax=ax)
ax.plot(*villages.T, "ks")
for village in villages:
    ax.annotate("village", village, (0, 7), textcoords="offset points", ha="center")
ax.set(xlabel="x₁", ylabel="x₂", title="The best spot on our land", aspect=1)
plt.show()

# %%
# Swapping solvers
# ----------------
# The problem says what we want, and not how to find it, so many solvers can take it. We trust none
# of them: a *certificate* measures how far each answer is from feasible and from optimal.

print(cm.solve(by_hand, solver="OSQP"))
print(cm.compare(by_hand))

# %%
# How cvxpy knows that it is convex
# ---------------------------------
# By the rules of *disciplined convex programming* (DCP). Each of cvxpy's functions has a known
# curvature, and these stay convex: a sum of convex functions, a positive multiple of one, a convex
# function of an affine one, and an increasing convex function of a convex one. Constraints must be
# "convex ≤ concave" or "affine = affine". Keeping *away* from a village breaks the rules, because
# the land would have a hole.

try:
    cm.solve(by_hand.subject_to(cp.norm(x - b) >= 1), names=locals())
except cp.DCPError as error:
    print(error)

# %%
# The rules are sufficient but not necessary. These two are the same convex function, and only the
# second is written so that the rules can see it.

print(cp.sqrt(cp.sum_squares(x)).curvature, cp.norm(x).curvature)

# %%
# Exercise
# --------
# Rock rules out all of the land but :math:`x_1 \le 0.5`. Where does the well go now? This try is
# the corner of the rock and the fence. It is allowed, but fails the certificate. Put your answer in
# its place.

exercise = by_hand.subject_to(x[0] <= 0.5)
first_try = cm.certify(exercise, x=[0.5, 2.5])
print(first_try)

# %%
# The solution: go straight from the mean to the rock's edge. The fence no longer matters.

solution = cm.certify(exercise, x=[0.5, 2])
print(solution)
