"""
Fisher's discriminant
=====================

If two classes must be projected onto one line, which direction keeps them apart?
"""

# %%
# The problem
# -----------
# Let :math:`\delta = \mu_+ - \mu_-` join the class means, and let :math:`S` be the scatter within
# the classes. Fisher maximises the ratio :math:`(\delta^T w)^2 / w^T S w`. That is not concave, but
# it ignores the length of :math:`w`, so we may fix the numerator. The variable is :math:`w`, the
# objective is the spread :math:`w^T S w`, and the constraint is :math:`\delta^T w = 1`.

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import convexml as cm

y = np.repeat([0, 1], 100)
X = np.random.default_rng(0).multivariate_normal([0, 0], [[4, 3.6], [3.6, 4]], 200)
X[y == 1] += [0, 3]
means = np.array([X[y == 0].mean(axis=0), X[y == 1].mean(axis=0)])
delta, S = means[1] - means[0], (X - means[y]).T @ (X - means[y])

w = cp.Variable(2, name="w")
by_hand = cm.Problem(cp.Minimize(cp.quad_form(w, S)), [delta @ w == 1])
cm.show(by_hand, names=locals())
print(cm.solve(by_hand))

# %%
# The derivation
# --------------
# Whiten: write :math:`S = R^T R` and :math:`v = Rw`. The ratio becomes
# :math:`((R^{-T} \delta)^T v)^2 / \|v\|^2`, which is largest when :math:`v` is along
# :math:`R^{-T} \delta`. Going back,
#
# .. math:: w \propto R^{-1} R^{-T} \delta = S^{-1} (\mu_+ - \mu_-).

problem = cm.fisher(X, y)
result = cm.solve(problem)
R = np.linalg.cholesky(S).T
formula = np.linalg.solve(R, np.linalg.solve(R.T, delta))
print("distance to the formula:", np.linalg.norm(result["w"] - formula / (delta @ formula)))
print("the library's own check:", result.closed_form_error)

# %%
# Swapping solvers
# ----------------

print(cm.compare(problem))

# %%
# Against PCA
# -----------
# PCA never sees the labels. It picks the direction of most variance, which here lies along both
# classes. Joining the means is not the answer either, because that ignores the spread.

principal = cm.solve(cm.pca(X, k=1))
directions = {"Fisher": result["w"], "PCA": principal.model.components[0]}
for name, direction in (directions | {"joining the means": delta}).items():
    ratio = (delta @ direction) ** 2 / (direction @ S @ direction)
    side = (X - means.mean(axis=0)) @ direction * (delta @ direction) > 0
    print(f"{name}: ratio {ratio:.4f}, accuracy {np.mean(side == y):.0%}")

# %%
# The picture
# -----------

_, (plane, *panels) = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")
plane.scatter(*X.T, c=np.where(y, "#E69F00", "#0072B2"), s=12)
for ax, style, name, fit in zip(panels, ["-", "--"], directions, [result, principal], strict=True):
    plane.axline(X.mean(axis=0), X.mean(axis=0) + directions[name], color="k", ls=style, label=name)
    cm.plot.projection(fit, X, y, ax=ax).set_title(f"Along the {name} direction")
plane.set(xlabel="x₁", ylabel="x₂", title="Two classes", aspect=1)
plane.legend()
plt.show()

# %%
# Exercise
# --------
# The second class is the first, moved by (1, 1). Work out :math:`S` and :math:`w`. This try joins
# the means.

cross = np.array([[1, 0], [-1, 0], [0, 2], [0, -2]])
exercise = cm.fisher(np.vstack([cross, cross + 1]), np.repeat([0, 1], 4))
first_try = cm.certify(exercise, w=[0.5, 0.5])
print(first_try)

# %%
# The solution: :math:`S = \operatorname{diag}(4, 16)`, so :math:`w \propto (4, 1)`.

solution = cm.certify(exercise, w=[0.8, 0.2])
print(solution)
