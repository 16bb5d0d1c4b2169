"""Everything that the bounds measure on one model, given the mean of the others."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from genbounds.core.curvature.hessian import Hessian
from genbounds.core.curvature.lanczos import Operator, ShiftedSolutions, norm, solve_shifted
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import Loss, Risk
from genbounds.core.curvature.trace import resolved, trace
from genbounds.core.data.examples import Examples
from genbounds.core.devices import with_float64
from genbounds.core.digest import subseed
from genbounds.core.models.weights import flatten, weights_of
from genbounds.families.sgd.formulas.optimum import information_factor
from genbounds.families.sgd.records import CrossLosses, Perturbed, Point, Solve, Trained
from genbounds.families.sgd.settings import Estimation


@dataclass(frozen=True)
class Centre:
    """m, the point that ΔG pulls towards. It must not depend on the model's training set."""

    weights: Tensor
    buffers: dict[str, Tensor]

    @classmethod
    def mean_of(cls, models: Iterable[nn.Module], frozen: Sequence[str] = ()) -> "Centre":
        """Averages the weights and floating-point buffers in float64, one model at a time.

        The parameters named in `frozen` count as buffers.
        """
        weights = torch.zeros((), dtype=torch.float64)
        count = 0
        buffers: dict[str, Tensor] = {}
        for model in models:
            weights = weights + with_float64(flatten(weights_of(model)).detach()).double()
            count = count + 1
            parameters = [(name, model.get_parameter(name)) for name in frozen]
            for name, buffer in (*model.named_buffers(), *parameters):
                if buffer.is_floating_point():
                    buffers[name] = buffers.get(name, 0) + with_float64(buffer).double()
        return cls(weights / count, {name: total / count for name, total in buffers.items()})


@dataclass(frozen=True)
class Split:
    """One model W with its training set S, its centre m and the held-out sets.

    `measure`, `cross_losses`, `solve` and `perturb` are the workflow's stages `hessian_trace`,
    `cross_losses`, `ihvp` and `bound`.
    """

    network: Network
    centre: Centre
    train: Examples
    validation: Examples
    probe: Examples
    test: Examples
    loss: Loss
    settings: Estimation
    seed: int
    multiplier: float = 1.0
    """The multiplier of R²/n: 4 for the CMI bound, Corollary D.2."""

    def risk(self, data: Examples, network: Network | None = None) -> Risk:
        return Risk(network or self.network, data, self.loss, self.settings.evaluation_batch)

    def deviation(self) -> Tensor:
        """Returns ν = W − m."""
        return (self.network.weights() - self.centre.weights).to(self.network.dtype)

    def measure(self) -> Trained:
        with self.network.full_precision():
            test = self.risk(self.test)
            return Trained(
                point=self._point(self.network, "trained"),
                test_losses=test.losses(),
                test_accuracy=test.accuracy(),
                deviation=norm(self.deviation()) ** 2,
            )

    def cross_losses(self, other_sets: Iterable[Examples]) -> CrossLosses:
        """Scores W on the other models' training sets, and m on S and the probe set.

        m takes the other models' buffers whatever the settings say, so that it has never seen S.
        """
        with self.network.full_precision():
            at_centre = self.network.at(self.centre.weights, self.centre.buffers)
            return CrossLosses(
                other_sets=[self.risk(examples).value() for examples in other_sets],
                centre_train_loss=self.risk(self.train, at_centre).value(),
                centre_probe_losses=self.risk(self.probe, at_centre).losses(),
            )

    def solve(self, trained: Trained, lambdas: Sequence[float]) -> list[tuple[Solve, Tensor]]:
        """Solves for r = ν + ΔG at each λ, where ΔG = −(αI + H)⁻¹(αν + J) is Eq. (B.5).

        Adding ν and ΔG would leave only rounding error at large λ. Rearranged, the equation is
        (αI + H) r = Hν − J, which has no cancellation and one right-hand side for every λ.
        """
        with self.network.full_precision():
            shifts, trace_converged = self.shifts(trained, lambdas)
            product, J = self.quadratic()
            solutions = self.solve_for(product, product(self.deviation()) - J, shifts)
        results = []
        for index, (lam, shift) in enumerate(zip(lambdas, shifts, strict=True)):
            r = solutions.vector(index)
            residual = solutions.residuals[index]
            solve = Solve(
                lam=lam,
                shift=shift,
                squared_norm=norm(r) ** 2,
                iterations=solutions.iterations,
                residual=residual,
                converged=trace_converged and bool(residual <= self.settings.tolerance),
            )
            results.append((solve, r.cpu()))
        return results

    def solve_and_perturb(self, trained: Trained, lambdas: Sequence[float]) -> list[Perturbed]:
        return [self.perturb(solve, r) for solve, r in self.solve(trained, lambdas)]

    def perturb(self, solve: Solve, r: Tensor) -> Perturbed:
        with self.network.full_precision():
            return Perturbed(solve=solve, point=self._point(self.perturbed_network(r), solve.lam))

    def perturbed_network(self, r: Tensor) -> Network:
        """Returns the network at W + ΔG = m + r."""
        buffers = self.centre.buffers if self.settings.buffers == "average" else None
        return self.network.at(self.centre.weights + r.to(self.network.device), buffers)

    def shifts(self, trained: Trained, lambdas: Sequence[float]) -> tuple[list[float], bool]:
        """Returns each α = 2λC, with C = (3/2)(R² |tr H| / n)^(1/3), and whether tr H converged."""
        tau = trained.point.train_trace.value
        converged = trained.point.train_trace.converged
        if self.settings.flatness_hessian == "difference":
            other = trace(self.risk(self.validation), self.settings, subseed(self.seed, "C"))
            tau = tau - other.value
            converged = converged and other.converged
        factor = self.multiplier * information_factor(self.loss.cap, len(self.train.y))
        return [3 * lam * math.cbrt(factor * abs(tau)) for lam in lambdas], converged

    def quadratic(self) -> tuple[Operator, Tensor]:
        """Returns Theorem 2's H and J, each of the training loss or of training − validation."""
        hessian = Hessian(self.risk(self.train))
        J = hessian.gradient()
        if self.settings.gradient == "difference":
            J -= self.risk(self.validation).gradient()
        if self.settings.penalty_hessian == "train":
            return hessian, J
        population = Hessian(self.risk(self.validation))
        return lambda vector: hessian(vector) - population(vector), J

    def solve_for(self, product: Operator, b: Tensor, shifts: list[float]) -> ShiftedSolutions:
        settings = self.settings
        return solve_shifted(product, b, shifts, settings.tolerance, settings.most_iterations())

    def _point(self, network: Network, label: object) -> Point:
        train = self.risk(self.train, network)
        probe = self.risk(self.probe, network)
        # The traces come first: their forward passes give the losses too.
        train_trace = trace(train, self.settings, subseed(self.seed, label, "train"))
        probe_trace = trace(probe, self.settings, subseed(self.seed, label, "probe"))
        return Point(
            train_trace=train_trace,
            probe_trace=resolved(probe_trace, probe, subseed(self.seed, label, "examples")),
            train_loss=train.value(),
            train_accuracy=train.accuracy(),
            probe_losses=probe.losses(),
        )
