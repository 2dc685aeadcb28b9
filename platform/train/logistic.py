"""L2 logistic regression along a path of C, by Newton's method with conjugate gradients.

It minimises what scikit-learn's does. It is written out because a warm start there may return the neighbouring model
after no iteration at all, and its sparse solvers have no preconditioner, without which weak penalties converge slowly.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from ..compiled import compiled

TOLERANCE = 1e-7  # a fit ends with the step that lowers the objective by less than this, per row
MAX_STEPS = 200

Weights = dict[str, np.ndarray]


def log_loss(logits: np.ndarray, labels: np.ndarray) -> float:
    return float(np.logaddexp(0, np.where(labels, -logits, logits)).mean())


def predict(weights: Weights, x: Any) -> np.ndarray:
    return np.asarray(x @ weights["coefficients"] + weights["intercept"])


def path(x: Any, y: np.ndarray, strengths: Sequence[float]) -> Iterator[Weights]:
    """The fit for each C in turn, each started from the last. `x` is dense, or sparse and binary."""
    x = x.astype(np.float64, copy=False)
    w, b = np.zeros(x.shape[1]), float(np.log(y.mean() / (1 - y.mean())))
    for c in strengths:
        w, b = _minimise(x, y, c, w, b)
        yield {"coefficients": w, "intercept": np.array([b])}


def _minimise(x: Any, y: np.ndarray, c: float, w: np.ndarray, b: float) -> tuple[np.ndarray, float]:
    if not len(w):
        return w, b

    def objective(logits: np.ndarray, w: np.ndarray) -> float:
        return log_loss(logits, y) + float(w @ w) / (2 * c * len(y))

    logits, precondition = x @ w + b, None
    for _ in range(MAX_STEPS):
        p = expit(logits)
        residual, curvature = p - y, p * expit(-logits) + 1e-300
        # The intercept is eliminated by centring the columns, which also removes the Hessian's largest eigenvalue.
        mean = curvature @ x / curvature.sum()
        gradient = residual @ x + w / c - mean * residual.sum()
        if precondition is None or sparse.issparse(x):
            precondition = _preconditioner(x, curvature, mean, c)
        shape = (len(w), len(w))
        hessian = LinearOperator(shape, partial(_hessian_times, x, curvature, mean, c), dtype=float)
        step, _ = cg(hessian, -gradient, rtol=0.1, maxiter=250, M=LinearOperator(shape, precondition, dtype=float))
        step_b = -residual.sum() / curvature.sum() - mean @ step

        change, before, size = x @ step + step_b, objective(logits, w), 1.0
        while (after := objective(logits + size * change, w + size * step)) > before and size > 1e-9:
            size /= 2
        logits, w, b = logits + size * change, w + size * step, b + size * step_b
        if before - after < TOLERANCE:
            return w, b
    raise FloatingPointError(f"C = {c:g} did not converge in {MAX_STEPS} steps")


def _hessian_times(x: Any, curvature: np.ndarray, mean: np.ndarray, c: float, v: np.ndarray) -> np.ndarray:
    if not sparse.issparse(x):
        return np.asarray((curvature * (x @ v - mean @ v)) @ x + v / c)
    # As unsigned numbers, indices need no check for a negative sign.
    starts, columns = x.indptr.astype(np.uint64), x.indices.view(f"u{x.indices.itemsize}")
    return _add_binary_product(starts, columns, curvature, v, mean @ v, v / c)


@compiled
def _add_binary_product(
    starts: np.ndarray, columns: np.ndarray, curvature: np.ndarray, v: np.ndarray, centre: float, out: np.ndarray
) -> np.ndarray:
    """Both products with x in one pass, which reads each row once and none of its values."""
    for row in range(len(curvature)):
        total = -centre
        for entry in range(starts[row], starts[row + 1]):
            total += v[columns[entry]]
        total *= curvature[row]
        for entry in range(starts[row], starts[row + 1]):
            out[columns[entry]] += total
    return out


def _preconditioner(x: Any, curvature: np.ndarray, mean: np.ndarray, c: float) -> Callable[[np.ndarray], np.ndarray]:
    if sparse.issparse(x):
        diagonal = curvature.sum() * mean * (1 - mean) + 1 / c
        return lambda v: v / diagonal
    scaled = np.subtract(x, mean, dtype=np.float32) * np.sqrt(curvature, dtype=np.float32)[:, None]
    hessian = (scaled.T @ scaled).astype(np.float64)
    # The margin covers float32's rounding where columns are collinear.
    np.fill_diagonal(hessian, hessian.diagonal() * (1 + 1e-4) + 1 / c)
    return partial(linalg.cho_solve, linalg.cho_factor(hessian), check_finite=False)
