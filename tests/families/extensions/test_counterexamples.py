"""Three statements that, as printed, give less than the gap. See docs/theory/extensions.md."""

import numpy as np
import pytest

from genbounds.families.extensions.formulas import erm, project


@pytest.mark.parametrize(("n", "printed", "gap"), [(8, 0.021, 0.171), (32, 0.003, 0.088)])
def test_equation_d6_needs_the_loss_on_z_i(n, printed, gap):
    result = {name: value for name, (value, _) in erm(n, 200, np.random.default_rng(0)).items()}
    assert result["gap"] == pytest.approx(gap, rel=0.02)
    assert result["printed_d6"] == pytest.approx(printed, abs=0.001)
    assert result["gap"] <= result["omniscient"] < 1.05 * result["gap"]


@pytest.mark.parametrize(("n", "printed", "gap"), [(8, 0.085, 0.171), (32, 0.044, 0.088)])
def test_corollary_d2_needs_the_unselected_half(n, printed, gap):
    """On the hard instance with λ → ∞, W + ΔG = E[W | supersample] and only the penalty is left."""
    rng, d, rows = np.random.default_rng(0), 2 * n**2, []
    for _ in range(30):
        pairs, masks = np.eye(d)[rng.integers(d, size=(n, 2))], rng.integers(2, size=(100, n))
        S, unselected = (pairs[np.arange(n), chosen].mean(1) for chosen in (masks, 1 - masks))
        W = project(np.sqrt(n) * S, 1)
        step = (W.sum(0) - W) / 99 - W
        rows.append(
            [
                ((S - 1 / d) * W).sum(1),
                ((1 / d - S) * step).sum(1),
                ((unselected - S) * step).sum(1),
            ]
        )
    assert np.mean(rows, (0, 2)) == pytest.approx([gap, printed, gap], rel=0.03)


def test_corollary_d3_needs_a_rerun_from_the_known_examples():
    """ℓ = −tanh²(w)/2 − 0.1 z tanh w. With ν cancelled, only the penalty is left."""
    z = np.random.default_rng(0).choice([-1, 1], (40_000, 20))
    known, unknown = z[:, :10].mean(1), z[:, 10:].mean(1)

    def gradient(w, mean_z):
        return -(np.tanh(w) + 0.1 * mean_z) * (1 - np.tanh(w) ** 2)

    def excess(w):
        """L_μ(w) − L_{S∖U}(w)."""
        return np.mean(0.1 * unknown * np.tanh(w))

    W, twin, predicted = np.zeros((3, len(z)))
    for _ in range(200):
        predicted = predicted - 0.1 * gradient(W, known)  # the printed prior looks at the true W
        W, twin = W - 0.1 * gradient(W, (known + unknown) / 2), twin - 0.1 * gradient(twin, known)
    assert excess(W) == pytest.approx(0.0174, abs=5e-4)
    assert excess(W) - excess(predicted) == pytest.approx(0.0017, abs=5e-4)
    assert excess(W) - excess(twin) == pytest.approx(0.0174, abs=5e-4)
