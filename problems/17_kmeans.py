"""
k-means
=======

With no labels at all, how do we split points into groups, and know that no split is better?
"""

# %%
# Lloyd's steps
# -------------
# k-means places :math:`k` centres to minimise the *inertia*, :math:`\sum_i \min_j \|x_i - c_j\|^2`.
# Lloyd's method repeats two steps: give each point to its nearest centre, then move each centre to
# the mean of its points. Neither step can raise the inertia.

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

import convexml as cm
from convexml.estimators import KMeans

corners, k = [[0, 0], [0, 6], [7, 3]], 3
X, _ = make_blobs(30, centers=corners, cluster_std=0.7, shuffle=False, random_state=0)
centres = start = np.array([[-1.0, 1.0], [2.0, 3.0], [4.0, 0.0]])
for step in range(4):
    squares = cdist(X, centres, "sqeuclidean")
    labels = squares.argmin(axis=1)
    print(f"step {step}: inertia {squares.min(axis=1).sum():.3f}")
    centres = np.array([X[labels == j].mean(axis=0) for j in range(k)])

# %%
# The inertia is not convex, so where the steps end depends on where they start. With two centres in
# one group, they get stuck. That is why ``KMeans`` takes several starts unless it is given one.

good, stuck = KMeans(k, init=start).fit(X), KMeans(k, init=[[0, 3], [7, 2], [7, 4]]).fit(X)
print(f"our start {good.inertia_:.3f}, a bad start {stuck.inertia_:.3f}")

# %%
# The derivation
# --------------
# Describe a clustering by a matrix :math:`Z`, with :math:`Z_{ij} = 1 / s` if points :math:`i` and
# :math:`j` share a cluster of size :math:`s`, and 0 otherwise. A cluster's inertia is the sum of
# the squared distances :math:`D_{ij}` within it, over :math:`2s`. So the whole inertia is
# :math:`\frac12 \langle D, Z \rangle`, which is linear in :math:`Z`.

D = cdist(X, X, "sqeuclidean")
together = labels[:, None] == labels
formula = together / together.sum(axis=1)
print(f"½⟨D, Z⟩ = {0.5 * np.sum(D * formula):.3f}")

# %%
# The problem
# -----------
# Every such :math:`Z` is positive semidefinite and non-negative, with rows that sum to 1 and a
# trace of :math:`k`. *Relax* the problem: let the variable :math:`Z` be any matrix that meets those
# constraints. That is convex. It allows every clustering and more, so its optimum is a lower bound.

Z = cp.Variable(D.shape, name="Z", symmetric=True)
constraints = [Z >> 0, Z >= 0, cp.sum(Z, axis=1) == 1, cp.trace(Z) == k]
by_hand = cm.Problem(cp.Minimize(0.5 * cp.sum(cp.multiply(D, Z))), constraints)
cm.show(by_hand, names=locals())
print(cm.solve(by_hand))

# %%
# There is no closed form. But here the bound meets Lloyd's inertia, which proves that no clustering
# is better, and the relaxation's answer is that clustering's matrix.

problem = cm.kmeans_relaxation(X, k=k)
result = cm.solve(problem)
print(f"lower bound {result.value:.3f}, Lloyd {good.inertia_:.3f}")
print("largest difference from Lloyd's Z:", np.abs(result["Z"] - formula).max())

# %%
# Swapping solvers
# ----------------
# Few solvers take a semidefinite constraint.

print(cm.compare(problem, ["CLARABEL", "SCS", "OSQP"]))

# %%
# The elbow
# ---------
# More centres always fit better, so the least inertia cannot choose :math:`k`. Look for the bend
# after which another centre gains little. Here it is at 3.

print(KMeans(random_state=0).elbow(X, range(1, 7)).round(1))

_, (left, middle, right) = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")
cm.plot.clusters(good, X, steps=True, ax=left).set_title("Lloyd's steps")
cm.plot.clusters(stuck, X, ax=middle).set_title("Stuck, from a bad start")
cm.plot.elbow(X, range(1, 7), ax=right).set_title("The elbow")
plt.show()

# %%
# Where it fails
# --------------
# The points nearest to a centre form a convex cell, so k-means cannot follow a curved group. It
# also gains more by cutting a large group than by setting a small one apart. More starts would not
# help: the true groups have *more* inertia than the wrong ones. Agreement, the adjusted Rand index,
# is 1 for the true groups and about 0 for random ones.

shapes = {
    "Not convex": make_moons(200, noise=0.06, random_state=0),
    "Unequal": make_blobs(
        [300, 15], centers=[[0, 0], [7, 0]], cluster_std=[2, 0.3], random_state=0
    ),
}
_, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
for ax, (name, (points, truth)) in zip(axes, shapes.items(), strict=True):
    found = KMeans(2, random_state=0).fit(points)
    true = sum(np.sum((points[truth == j] - points[truth == j].mean(axis=0)) ** 2) for j in (0, 1))
    agreement = adjusted_rand_score(truth, found.labels_)
    print(f"{name}: inertia {found.inertia_:.0f} (true {true:.0f}), agreement {agreement:.2f}")
    cm.plot.clusters(found, points, ax=ax).set_title(name)
plt.show()

# %%
# Exercise
# --------
# Write the :math:`Z` of the best two clusters of 0, 1, 5 and 6. This try leaves 0 by itself.

exercise = cm.kmeans_relaxation([0, 1, 5, 6], k=2)
first_try = cm.certify(exercise, Z=np.array([[3, 0, 0, 0], *[[0, 1, 1, 1]] * 3]) / 3)
print(first_try)

# %%
# The solution: two pairs, which make two blocks of 1/2.

solution = cm.certify(exercise, Z=np.kron(np.eye(2), np.full((2, 2), 0.5)))
print(solution)
