"""
Nearest neighbours
==================

Why fit one model to all the data? To predict at a point, we could ask the rows that are nearest.
"""

# %%
# The problem
# -----------
# We predict the progress of diabetes from the body mass index. For a new patient, find the
# :math:`k` nearest rows, and fit a constant to their targets :math:`v`. The variable is that
# constant :math:`c`, the objective is :math:`\sum_i (c - v_i)^2`, and there are no constraints.

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes, load_wine, make_moons
from sklearn.model_selection import cross_val_score, validation_curve
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import convexml as cm
from convexml.estimators import KNeighborsClassifier, KNeighborsRegressor

patients, progress = load_diabetes(return_X_y=True, scaled=False)
bmi = patients[:, [2]]
distances = np.abs(bmi[:, 0] - 36.02)
v = progress[np.argsort(distances)[:5]]

c = cp.Variable(name="c")
by_hand = cm.Problem(cp.Minimize(cp.sum_squares(c - v)))
cm.show(by_hand, names=locals())
result = cm.solve(by_hand)

# %%
# Regression by mean
# ------------------
# The derivative :math:`2 \sum_i (c - v_i)` vanishes at the mean of :math:`v`. So the estimator
# needs no solver: fitting stores the rows, and predicting searches them. Where several rows tie
# for the last place, it counts them all.

print("the neighbours' targets:", v)
print(f"solver {result['c']:.4f}, mean {v.mean():.4f}")
print("estimator", KNeighborsRegressor(5).fit(bmi, progress).predict([[36.02]]))

# %%
# Swapping solvers
# ----------------

print(cm.compare(by_hand))

# %%
# Classification by vote
# ----------------------
# For classes, the constant that makes the fewest errors among the neighbours is their most common
# label. The shares of the vote estimate the probabilities.

X, y = make_moons(200, noise=0.35, random_state=0)
point = [[0.5, 0.25]]
voter = KNeighborsClassifier(5).fit(X, y)
print("the neighbours' labels:", y[np.argsort(np.linalg.norm(X - point, axis=1))[:5]])
print("the vote:", voter.predict(point), "with shares", voter.predict_proba(point))

# %%
# The choice of k
# ---------------
# With :math:`k = 1`, each training row is its own neighbour, so training accuracy is perfect and
# tells us nothing. A very large :math:`k` blurs the shape of the classes. Choose on rows that were
# held out.

ks = [1, 3, 7, 15, 31, 63, 127]
scores = validation_curve(voter, X, y, param_name="n_neighbors", param_range=ks)
training, held_out = np.mean(scores, axis=2)
for k, seen, unseen in zip(ks, training, held_out, strict=True):
    print(f"k = {k:3}: training {seen:6.1%}, held out {unseen:.1%}")
best = ks[held_out.argmax()]

# %%
# Units matter
# ------------
# "Nearest" depends on the units. In the wine data, proline runs to over a thousand and drowns the
# other twelve features, until each is scaled to the same spread.

wine, grower = load_wine(return_X_y=True)
for name, model in {"raw": voter, "scaled": make_pipeline(StandardScaler(), voter)}.items():
    print(f"{name}: held-out accuracy {cross_val_score(model, wine, grower).mean():.0%}")

# %%
# The picture
# -----------
# One neighbour follows the noise, and more of them average it away.

_, axes = plt.subplots(2, 2, figsize=(11, 7.5), layout="constrained")
for ax, k in zip(axes[0], [1, 50], strict=True):
    cm.plot.fit(KNeighborsRegressor(k).fit(bmi, progress), bmi, progress, ax=ax)
    ax.set(xlabel="body mass index", ylabel="progress", title=f"The mean, k = {k}")
for ax, k in zip(axes[1], [1, best], strict=True):
    cm.plot.boundary(KNeighborsClassifier(k).fit(X, y), X, y, ax=ax)
    ax.set_title(f"The vote, k = {k}")
plt.show()

# %%
# Exercise
# --------
# Three neighbours have the targets 1, 2 and 9. Which constant is best under the *absolute* loss?
# This try is their mean.

exercise = cm.Problem(cp.Minimize(cp.norm1(c - np.array([1, 2, 9]))))
first_try = cm.certify(exercise, c=4)
print(first_try)

# %%
# The solution is the median, where as many targets pull up as down.

solution = cm.certify(exercise, c=2)
print(solution)
