import math
from fractions import Fraction

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from genbounds.certificates import binomial_bound, compression_bound, pac_bayes_bound
from genbounds.core.errors import InputError
from genbounds.families.certificates.pac_bayes import gaussian_kl
from references import reference


def close(value):
    return pytest.approx(value, abs=1e-8)


def test_the_reference_values():
    for case in reference("test_set")["binomial"]:
        found = binomial_bound(case["errors"], case["n"], case["delta"])
        assert found == close(case["spec"]["binomial"])
    for case in reference("compression")["pick_to_learn"]:
        found = compression_bound(case["k"], case["n"], case["delta"])
        assert found == close(case["spec"]["one_sided"])
    for case in reference("test_set")["disagreement"]:
        delta = case["delta_each"]
        found = compression_bound(case["k"], case["n"], delta)
        found += binomial_bound(case["disagreements"], case["unlabelled"], delta)
        assert found == close(case["spec"]["disagreement_certificate"])
    for case in reference("pac_bayes")["certificates"]:
        arguments = (case[name] for name in ("error", "kl", "n", "draws", "delta", "delta_mc"))
        assert pac_bayes_bound(*arguments) == close(case["spec"]["certificate"])


def test_the_gaussian_kl():
    case = reference("pac_bayes")["gaussian_kl"]
    names = ("mean_q", "std_q", "mean_p", "std_p")
    mean_q, std_q, mean_p, std_p = (torch.tensor(case[k], dtype=torch.float64) for k in names)
    found = gaussian_kl((mean_q - mean_p) / std_p, (std_q / std_p).log())
    assert found.item() == close(case["spec"]["kl"])


def exact_masses(n, p):
    p = Fraction(p)
    return [math.comb(n, i) * p**i * (1 - p) ** (n - i) for i in range(n + 1)]


@given(st.integers(1, 40), st.floats(0, 0.99), st.floats(1e-9, 0.49))
def test_roots_are_rounded_up_and_by_little(n, share, delta):
    k = int(share * n)

    def is_past_binomial_root(p):
        return sum(exact_masses(n, p)[: k + 1]) <= Fraction(delta)

    def is_past_compression_root(p):
        masses = exact_masses(n, p)
        return Fraction(delta) * sum(masses[k + 1 :]) >= Fraction(p) * n * masses[k]

    checks = {binomial_bound: is_past_binomial_root, compression_bound: is_past_compression_root}
    for bound, is_past_root in checks.items():
        root = bound(k, n, delta)
        assert is_past_root(root) and not is_past_root(root * (1 - 1e-9))


@pytest.mark.parametrize("k", [0, 1, 1000, 5_000_000, 9_999_999])
@pytest.mark.parametrize("delta", [0.035, 1e-12])
def test_ten_million_examples(k, delta):
    """Each lies above the rate, and within what Hoeffding's and Bernstein's inequalities allow."""
    n = 10**7
    slack = math.log(2 * n / delta) / n
    ceiling = k / n + math.sqrt(2 * slack * k / n) + 2 * slack
    test_set = binomial_bound(k, n, delta)
    assert k / n < test_set <= compression_bound(k, n, delta) <= ceiling
    assert test_set <= pac_bayes_bound(k / n, 0, n, 10**15, delta, delta) <= ceiling + 1e-6
    if k == 0:
        assert test_set == pytest.approx(-math.expm1(math.log(delta) / n), rel=1e-9)


def test_the_limits():
    assert binomial_bound(5, 5, 0.1) == compression_bound(5, 5, 0.1) == 1
    assert pac_bayes_bound(1, 0, 5, 5, 0.1, 0.1) == pac_bayes_bound(0, 1e9, 5, 5, 0.1, 0.1) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((6, 5, 0.1), "cannot exceed n = 5"),
        ((0.02, 5, 0.1), "valid integer"),
        ((-1, 5, 0.1), "greater than or equal to 0"),
        ((0, 0, 0.1), "n: "),
        ((1, 5, 0), "delta"),
        ((1, 5, 3.5), "delta"),
        ((1, 5, math.nan), "delta"),
    ],
)
def test_bad_arguments(arguments, message):
    for bound in (binomial_bound, compression_bound):
        with pytest.raises(InputError, match=message):
            bound(*arguments)
