import io
import re
import sys
from functools import partial

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.transforms.partial_optimize import partial_optimize
from hypothesis import given
from hypothesis import strategies as st
from wild_problems import GENERAL, STRUCTURED

from convexml.expressions.leaves import Coefficients, Data, Gram
from convexml.notation import Symbols, console_safe, latex, show, statement, words

rng = np.random.default_rng(0)
X, y, t = (Data(rng.normal(size=s), n) for n, s in [("X", (12, 10)), ("y", 12), ("t", 12)])
K = Data(np.eye(12) + 1, "K")
w = cp.Variable(10, name="w")
b = cp.Variable(name="b")
u, alpha, nu = (cp.Variable(12, name=name) for name in ("u", "alpha", "nu"))
W, P = cp.Variable((10, 3), name="W"), cp.Variable((3, 3), name="P", symmetric=True)
lam, C, l1 = (cp.Parameter(name=name, nonneg=True, value=100) for name in ("lam", "C", "l1"))
Sigma = Data(np.eye(3) + 1, "Sigma")
margins, signed = cp.multiply(t, X @ w + b), cp.multiply(t, alpha)
NOTHING = cp.Problem(cp.Minimize(0))

TEXTBOOK = {
    "½‖w‖₂² + C Σu": 0.5 * cp.sum_squares(w) + C * cp.sum(u),
    "t ∘ (Xw + b) ≥ 1 − u": margins >= 1 - u,
    "tᵀα = 0": t @ alpha == 0,
    "tᵀα": cp.sum(signed),
    "Σα − ½‖Xᵀ(t ∘ α)‖₂²": cp.sum(alpha) - cp.sum_squares(X.T @ signed) / 2,
    "‖Xᵀν‖∞ ≤ λ": cp.norm(X.T @ nu, "inf") <= lam,
    "Σ log(1 + exp(−t ∘ (Xw + b)))": cp.sum(cp.logistic(-margins)),
    "−Σ α ∘ log(α)": cp.sum(cp.entr(alpha)),
    "½(t ∘ α)ᵀK(t ∘ α)": 0.5 * cp.quad_form(signed, K),
    "λ₁‖w‖₁": cp.norm1(w) * l1,
    "y − (u + α)": y - (u + alpha),
    "y + u": y - (-u),
    "2·3b": 2 * (3 * b),
    "(−b)²": cp.square(-b),
    "(Σu)²": cp.square(cp.sum(u)),
    "X(w/w)": X @ (w / w),
    "(1/12) Σ|u|": cp.mean(cp.abs(u)),
    "Xᵀy": y @ X,
    "yᵀXw": y @ X @ w,
    "wᵀw": w @ w,
    "tr(ΣP)": cp.trace(Sigma @ P),
    "⟨Σ, P⟩": cp.sum(cp.multiply(Sigma, P)),
    "P𝟏 = 1": P @ np.ones(3) == 1,
    "‖W‖_F": cp.norm(W, "fro"),
    "‖vec(W)‖₁": cp.norm1(W),
    "Σⱼ W": cp.sum(W, axis=1),
    "‖diff(diff(w))‖₁": cp.norm1(cp.diff(w, 2)),
    "w[2:] − w[:−2]": w[2:] - w[:-2],
    "huber(u, λ)": cp.huber(u, lam),
    "10⁻⁸b": 1e-8 * b,
    "‖w‖₂ ≤ b": cp.SOC(b, w),
    "P ⪰ 0": P >> 0,
}


def every_kind():
    """One of nearly every atom and constraint that cvxpy offers."""
    x, A = cp.Variable(3, pos=True), cp.Variable((3, 3), PSD=True)
    z, flags = cp.Variable(3, complex=True), cp.Variable(3, boolean=True)
    T, v = cp.Variable((2, 3, 4)), np.array([1.0, 2.0, 4.0])
    of_a_vector = (
        "abs ceil cummax cumprod cumsum diag entr exp floor geo_mean harmonic_mean huber inv_pos "
        "inv_prod length log log1p log_normcdf log_sum_exp loggamma logistic max mean min neg "
        "one_minus_pos pos prod ptp sign sqrt std tv var xexp"
    )
    of_a_matrix = (
        "condition_number cumsum diag eye_minus_inv lambda_max lambda_min log_det mixed_norm "
        "normNuc pf_eigenvalue sigma_max tr_inv trace tv upper_tri von_neumann_entr"
    )
    of_two = "convolve dotsort kl_div maximum minimum outer rel_entr"
    reductions = [cp.sum, cp.max, cp.norm1, cp.log_sum_exp, cp.sum_squares, cp.prod]
    return [
        *(getattr(cp, name)(x) for name in of_a_vector.split()),
        *(getattr(cp, name)(A) for name in of_a_matrix.split()),
        *(getattr(cp, name)(v, x) for name in of_two.split() if name != "dotsort"),
        *(reduce(A, axis=axis) for reduce in reductions for axis in (0, 1)),
        *(cp.dotsort(x, v), cp.kron(np.eye(2), A), cp.matrix_frac(x, A), cp.gmatmul(np.eye(3), x)),
        *(cp.pnorm(x, 1.5), x**-1, x**lam, cp.sum_largest(x, 2), cp.lambda_sum_largest(A, 2)),
        *(cp.geo_mean(x, [1, 2, 3]), cp.quad_over_lin(x, b), cp.gen_lambda_max(A, A)),
        *(cp.real(z), cp.imag(1j * z), cp.conj(z), ~flags, flags & flags, cp.diag(A, 1)),
        *(cp.bmat([[A, A], [A, A]]), cp.concatenate([x, x]), cp.vec(A, order="C"), x[:, None]),
        *(
            cp.reshape(T, (6, 4), order="C"),
            cp.sum(T, axis=(0, 2)),
            T.T,
            T[..., 0],
            A[A.shape[0] - 1],
        ),
        *(A[np.eye(3) > 0], cp.broadcast_to(x, (2, 3)), sp.eye_array(3, k=1) @ x, cp.huber(x, t=b)),
        *(cp.perspective(cp.norm1(x), cp.Variable(nonneg=True)), cp.dist_ratio(x, v, -v)),
        *(cp.transforms.indicator([x >= 1]), cp.suppfunc(w, [cp.norm(w) <= 1])(w)),
        partial_optimize(cp.Problem(cp.Minimize(cp.sum(x)), [x >= b]), opt_vars=[x]),
        *(cp.ExpCone(x, x, x), cp.PowCone3D(x, x, x, 0.3), cp.PowConeND(x, b, v / 7)),
        *(cp.SOC(x, A), cp.FiniteSet(x, v), cp.NonNeg(x), cp.Zero(x), cp.PSD(A), A + A << A - 1),
    ]


def assert_clean(text, tex):
    assert not re.search(r"var\d|param\d|Promote|Expression|Approx|Atom|None|array|\[\[ ", text)
    for opening, closing in ("()", "[]"):
        assert text.count(opening) == text.count(closing)
    assert len(re.findall(r"(?<!\\)\{", tex)) == len(re.findall(r"(?<!\\)\}", tex))
    assert tex.isascii()


def text_of(objective, constraints=(), names=None):
    return statement(cp.Problem(cp.Minimize(objective), constraints), names).text


def ascii_console(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))


@pytest.mark.parametrize("expected", TEXTBOOK)
def test_reads_like_a_textbook(expected):
    assert Symbols(NOTHING).math(TEXTBOOK[expected]).text == expected


def test_a_whole_problem_in_both_spellings():
    problem = cp.Problem(cp.Minimize(cp.sum_squares(X @ w + b - y) + lam * cp.norm1(w)))
    assert statement(problem).text == (
        "minimize  ‖Xw + b − y‖₂² + λ‖w‖₁   over  w ∈ ℝ¹⁰, b ∈ ℝ\n"
        "where     λ = 100, X ∈ ℝ¹²ˣ¹⁰, y ∈ ℝ¹²"
    )
    assert r"\lVert X w + b - y \rVert_{2}^{2} + \lambda \lVert w \rVert_{1}" in latex(problem)


def test_coefficients_are_declared_first():
    assert text_of(b + cp.sum(Coefficients(2))).endswith("over  w ∈ ℝ², b ∈ ℝ")


def test_bounds_on_one_expression_are_chained_and_keep_their_labels():
    box = [(alpha >= 0).set_label("low"), t @ alpha == 0, (alpha <= C).set_label("high")]
    text = text_of(0, [*box, P >> 0, P << np.eye(3), u >= 0, u >= y])
    for line in ("0 ≤ α ≤ C   (low; high)", "tᵀα = 0", "0 ⪯ P ⪯ I", " u ≥ 0", " u ≥ y"):
        assert line + "\n" in text


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"nonneg": True}, "ℝ₊²ˣ²"),
        ({"PSD": True}, "𝕊₊²"),
        ({"boolean": True}, "{0, 1}²ˣ²"),
        ({"integer": True, "bounds": [0, lam]}, "ℤ²ˣ² (0 ≤ Z ≤ λ)\nwhere     λ = 100"),
        ({"bounds": [-1, None]}, "ℝ²ˣ² (Z ≥ −1)"),
        ({"diag": True}, "ℝ²ˣ² (diagonal)"),
    ],
)
def test_variables_show_their_attributes(attributes, expected):
    assert text_of(cp.sum(cp.Variable((2, 2), **attributes))).endswith("Z ∈ " + expected)


def test_every_atom_and_constraint_is_written(monkeypatch):
    ascii_console(monkeypatch)
    for item in every_kind():
        math = Symbols(NOTHING).math(item)
        assert_clean(math.text, math.latex)
        assert "\\" not in console_safe(math.text)


@pytest.mark.parametrize("name", STRUCTURED | GENERAL)
def test_wild_problems_print_briefly(name, monkeypatch):
    ascii_console(monkeypatch)
    shown = statement((STRUCTURED | GENERAL)[name]())
    assert_clean(shown.text, shown.latex)
    assert len(shown.text) < 400
    assert "\\" not in str(shown)


def test_an_atom_with_no_rule_is_a_function_call():
    class Power(cp.exp):
        """A user's atom, which only shares its name with one of cvxpy's."""

    assert Symbols(NOTHING).math(Power(b) + cp.dotsort(u, y)).text == "Power(b) + dotsort(u, y)"


def test_equal_arrays_share_a_symbol_and_others_do_not():
    A, x = rng.normal(size=(6, 6)), cp.Variable(6)
    other = A.copy()
    other[2, 3] += 1
    text = text_of(cp.norm1(A @ x + A.copy() @ x + A.T @ x + (-A) @ x + other @ x))
    assert (
        text == "minimize  ‖Ax + Ax + Aᵀx − Ax + Bx‖₁   over  x ∈ ℝ⁶\nwhere     A ∈ ℝ⁶ˣ⁶, B ∈ ℝ⁶ˣ⁶"
    )


@pytest.mark.parametrize("holder", [np.array, np.float32, pd.DataFrame, sp.csr_array])
def test_locals_give_the_users_names(holder):
    M, target = holder(rng.normal(size=(6, 5))), pd.Series(rng.normal(size=5))
    beta, tau = cp.Variable(6), cp.Parameter(value=2)
    plain = M.to_numpy() if holder is pd.DataFrame else M
    loss = cp.norm1(plain.T @ beta - target.to_numpy()) + tau
    assert text_of(loss, names=locals()).startswith("minimize  ‖Mᵀβ − target‖₁ + τ   over  β ∈ ℝ⁶")


def test_new_leaves_never_take_a_name_that_is_in_use():
    symbols = Symbols(cp.Problem(cp.Minimize(cp.sum(alpha) + cp.Variable(name="x"))))
    again, unnamed = cp.Variable(12, name="α"), cp.Variable(12)
    assert symbols.math(alpha + again + unnamed).text == "α + α₁ + z"
    assert [symbols.name(leaf) for leaf in (alpha, unnamed, X)] == ["alpha", "z", "X"]


def test_a_gram_matrix_is_never_built():
    class Unbuilt:
        shape = (12, 12)

    text = text_of(cp.quad_form(signed, Gram(Unbuilt())) + cp.sum(Gram(Unbuilt(), "G") @ alpha))
    assert "(t ∘ α)ᵀK(t ∘ α) + Σ Gα" in text
    assert "K ∈ ℝ¹²ˣ¹²" in text


def test_coefficients_print_by_feature():
    v = Coefficients(3, features=["age", "bmi", "a_b & 50% <x>"])
    math = Symbols(NOTHING).math
    assert math(v[1] <= 300).text == "w[bmi] ≤ 300"
    assert math(v[[1, 0]]).text == "w[bmi, age]"
    assert math(v[-1]).latex == (
        r"w{[\text{a}\_\text{b }\&\text{ 50}\%\text{ }{\lt}\text{x}{\gt}]}"
    )


@given(st.text(st.sampled_from("ab _&%$#{}\\^~<>\né")))
def test_users_text_stays_text(text):
    rest = re.sub(r"\\text\{[ab é]+\}|\\[_&%$#{}]|\\backslash |\{\\\w+\}", "", words(text).latex)
    assert rest == ""


def test_loops_are_abbreviated():
    rows, x = rng.normal(size=(2000, 5)), cp.Variable(5)
    slacks = [cp.Variable() for _ in rows]
    total = AddExpression([cp.square(row @ x) for row in rows])
    constraints = [c for k, slack in enumerate(slacks) for c in (x[k % 5] <= slack, slack >= 0)]
    with pytest.warns(UserWarning, match="too many subexpressions"):
        problem = cp.Problem(cp.Minimize(total + AddExpression(slacks)), constraints)
    text = statement(problem, {"X": rows}).text
    assert "(X[0]ᵀx)² + (X[1]ᵀx)² + ⋯ + (X[1999]ᵀx)² + t₁ + t₂ + ⋯ + t₂₀₀₀" in text
    assert "(3,996 more)" in text
    assert len(text) < 400


def test_deep_and_shared_trees_stay_short():
    deep = shared = b
    for _ in range(3000):
        deep = cp.abs(deep)
    for _ in range(12):
        shared = cp.maximum(shared, shared)
    assert all(len(Symbols(NOTHING).math(tree).text) < 5000 for tree in (deep, shared))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("‖Xw + b − y‖₂² + λ‖w‖₁", "||Xw + b - y||_2^2 + lambda ||w||_1"),
        ("Σα − ½‖Xᵀ(t ∘ α)‖₂²", "sum alpha - (1/2)||X'(t .* alpha)||_2^2"),
        ("tr(ΣP), Σ ∈ ℝ³ˣ³", "tr(Sigma P), Sigma in R^(3x3)"),
        ("C Σ log(u) ≥ ‖ν‖∞", "C sum log(u) >= ||nu||_inf"),
    ],
)
def test_a_plain_console_gets_ascii(text, expected, monkeypatch):
    assert console_safe(text) == text
    ascii_console(monkeypatch)
    assert console_safe(text) == expected


@pytest.mark.parametrize(
    ("source", "mode"),
    [("show()", "exec"), ("show()", "single"), ("print(show())", "exec"), ("show(); 1", "exec")],
)
def test_show_displays_once(source, mode, capsys):
    exec(compile(source, "<user>", mode), {"show": partial(show, cp.Problem(cp.Minimize(b)))})
    assert capsys.readouterr().out == "minimize  b   over  b ∈ ℝ\n"


def test_only_problems_are_shown():
    with pytest.raises(TypeError, match="Problem"):
        show(w)
    with pytest.raises(TypeError, match="locals"):
        latex(NOTHING, names=["w"])


def test_of_two_names_for_an_array_the_written_one_wins():
    x = np.arange(4.0)
    X, y, w = x[:, None], np.array([1.0, 3, 2, 5]), cp.Variable(1)
    assert "‖Xw − y‖₁" in text_of(cp.norm1(X @ w - y), names=locals())


def test_an_uneven_list_of_rows_says_how_many_it_has():
    x = cp.Variable(40, name="x")
    assert "⋯, 39, 30 in all" in text_of(cp.sum(x[[0, 1, 2, *range(13, 40)]]))
    assert "in all" not in text_of(cp.sum(x[list(range(0, 40, 2))]))
