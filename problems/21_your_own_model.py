"""
Your own model
==============

No library has the model that you need. How much work is it to write that model down?
"""

# %%
# A monotone credit score
# -----------------------
# A lender grades its borrowers from A to F, and a worse grade must never score as safer. In these
# simulated loans the true risk does rise with the grade, but a sample is noisy.
#
# ``cm.linear`` gives the variables :math:`w` and :math:`b`, and the scores. With a column for each
# grade, no intercept is needed. The objective is the logistic loss, and the constraints are
# :math:`w_A \le w_B \le \dots \le w_F`.

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import expit, logit
from sklearn.datasets import load_diabetes
from sklearn.model_selection import cross_val_score

import convexml as cm
from convexml.estimators import ConvexRegressor, LinearRegression

rng = np.random.default_rng(4)
grade = np.repeat(np.arange(6), 40)
default = rng.random(240) < np.linspace(0.1, 0.5, 6)[grade]
X, t = np.eye(6)[grade], np.where(default, 1, -1)

w, b, scores = cm.linear(X, intercept=False)
by_hand = cm.Problem(cp.Minimize(cp.sum(cp.logistic(-cp.multiply(t, scores)))), [w[:-1] <= w[1:]])
cm.show(by_hand, names=locals())
print(cm.solve(by_hand))

# %%
# Where a formulation is close to what you want, add to it instead. Left free, it scores grade D as
# safer than C.

free = cm.logistic(X, t, intercept=False)
problem = free.subject_to(cp.diff(free["w"]) >= 0)
result = cm.solve(problem)
rates, risks = expit(cm.solve(free)["w"]), expit(result["w"])
print("free:    ", rates.round(4))
print("monotone:", risks.round(4))

# %%
# The derivation
# --------------
# Unconstrained, a grade's probability is its own rate of default. Where a constraint binds, two
# grades share one coefficient, and so one rate: that of their loans together. The closed form is to
# pool neighbours that are out of order, until none are. That is isotonic regression.

pooled = isotonic_regression(np.bincount(grade, default) / 40).x
print("distance to the formula:", np.linalg.norm(result["w"] - logit(pooled)))

# %%
# Swapping solvers
# ----------------

print(cm.compare(problem))

# %%
# Weights on the simplex
# ----------------------
# To blend forecasts, ask for weights that are non-negative and sum to 1. The blend then stays
# within the range of the forecasts. Here each of four forecasts the progress of diabetes from one
# measurement, and the weights are fitted on other patients than the forecasts were.

patients, y = load_diabetes(return_X_y=True, scaled=False)
columns = {"age": [0], "bmi": [2], "bp": [3], "s5": [8]}
fits = [(LinearRegression().fit(patients[:200, j], y[:200]), j) for j in columns.values()]
forecasts = np.column_stack([fit.predict(patients[200:, j]) for fit, j in fits])

blend = cm.least_squares(forecasts, y[200:], intercept=False)
simplex = blend.subject_to(blend["w"] >= 0, cp.sum(blend["w"]) == 1)
print("weights of", *columns)
for name, each in {"free": blend, "on the simplex": simplex}.items():
    print(f"{name}: {cm.solve(each)['w'].round(3)}")

# %%
# Quantiles that do not cross
# ---------------------------
# Fitted one at a time on few patients, a lower quantile's line can rise above a higher one's, which
# no distribution allows. Here the median passes the upper quartile at a low body mass index. Fit
# them in one problem, and order them at both ends of the range. Lines that are in order at both
# ends are in order in between.

bmi, progress, taus = patients[:20, 2], y[:20], [0.25, 0.5, 0.75]
ends = np.array([patients[:, 2].min(), patients[:, 2].max()])
slope, level = cp.Variable(3, name="slope"), cp.Variable(3, name="level")
errors = [progress - slope[j] * bmi - level[j] for j in range(3)]
loss = sum(cp.sum(cp.maximum(tau * e, (tau - 1) * e)) for tau, e in zip(taus, errors, strict=True))
apart = cm.Problem(cp.Minimize(loss))
ordered = apart.subject_to(*[cp.diff(slope * end + level) >= 0 for end in ends])

lines = {}
for name, each in {"Apart": apart, "In order": ordered}.items():
    fit = cm.solve(each)
    lines[name] = np.outer(ends, fit["slope"]) + fit["level"]
    print(f"{name}: loss {fit.value:.1f}, quantiles at the ends {lines[name].round().tolist()}")

# %%
# A new loss as an estimator
# --------------------------
# Suppose that an error within 20 costs nothing, and that beyond it, predicting too low costs three
# times as much as too high. A function from data to a Problem is all that scikit-learn's tools
# need. The new model predicts too low less often than least squares, and costs less on rows that
# were held out.


def cautious(X, y):
    _, _, scores = cm.linear(X)
    error = y - scores
    return cm.Problem(cp.Minimize(cp.sum(3 * cp.pos(error - 20) + cp.pos(-error - 20))))


def cost(model, X, y):
    error = y - model.predict(X)
    return np.mean(3 * np.maximum(error - 20, 0) + np.maximum(-error - 20, 0))


for name, model in {"ours": ConvexRegressor(cautious), "least squares": LinearRegression()}.items():
    held_out = cross_val_score(model, patients, y, scoring=cost).mean()
    low = np.mean(model.fit(patients, y).predict(patients) < y)
    print(f"{name}: too low for {low:.0%}, held-out cost {held_out:.1f}")

# %%
# The picture
# -----------

_, (left, *panels) = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")
left.plot(list("ABCDEF"), rates, "o--", label="free")
left.plot(list("ABCDEF"), risks, "s-", label="monotone")
left.set(xlabel="grade", ylabel="probability of default", title="The credit score")
left.legend()
for ax, (name, heights) in zip(panels, lines.items(), strict=True):
    ax.scatter(bmi, progress, s=14, color="0.6")
    ax.plot(ends, heights, label=[f"τ = {tau}" for tau in taus])
    ax.set(xlabel="body mass index", ylabel="progress", title=f"Quantiles: {name.lower()}")
    ax.legend()
panels[1].sharey(panels[0])
plt.show()

# %%
# Exercise
# --------
# Find the point of the simplex that is nearest to (0.8, 0.4, −0.3). This try drops the negative
# entry and rescales the others.

p = cp.Variable(3, name="p")
distance = cp.sum_squares(p - np.array([0.8, 0.4, -0.3]))
exercise = cm.Problem(cp.Minimize(distance), [p >= 0, cp.sum(p) == 1])
first_try = cm.certify(exercise, p=[2 / 3, 1 / 3, 0])
print(first_try)

# %%
# The solution: the sum's one multiplier takes the *same amount* from every entry, down to zero.

solution = cm.certify(exercise, p=[0.7, 0.3, 0])
print(solution)
