import gc

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from genbounds.core.curvature.hessian import Hessian
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import Loss, Risk
from genbounds.core.data.examples import Examples
from oracle import Dense, examples, toy


@pytest.mark.parametrize("budget", [0, 5000, 2**30])
@pytest.mark.parametrize("filtered", [False, True])
@pytest.mark.parametrize("batch", [1, 10, 23])
def test_batches_and_kept_graphs_do_not_change_the_result(batch, filtered, budget):
    model, data = toy(), examples()
    dense = Dense(model, data, 1.2, filtered)
    risk = Risk(Network(model), Examples(*data), Loss(1.2, filtered), batch)
    hessian, v = Hessian(risk, budget), torch.randn_like(dense.w)
    assert risk.value() == pytest.approx(dense.loss(dense.w).item(), abs=1e-12)
    assert_close(risk.gradient(), dense.gradient(), atol=1e-12, rtol=0)
    assert_close(hessian.gradient(), dense.gradient(), atol=1e-12, rtol=0)
    assert_close(hessian(v), dense.hessian() @ v, atol=1e-12, rtol=0)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_many_products_repeat_and_leave_nothing_behind():
    model = toy()
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    hessian = Hessian(Risk(Network(model), Examples(*examples()), Loss(9), 10))
    v = torch.randn(43).double()

    def live_tensors():
        gc.collect()
        return sum(isinstance(thing, torch.Tensor) for thing in gc.get_objects())

    first = hessian(v)
    before = live_tensors()
    assert all(torch.equal(hessian(v), first) for _ in range(200))
    assert live_tensors() == before
    assert all((parameter.grad == 1).all() for parameter in model.parameters())


def test_unused_parameter_has_zero_rows_and_frozen_layer_has_none():
    model, data = toy(), examples()
    model.unused = nn.Parameter(torch.ones(2).double())
    model[0].requires_grad_(False)
    v = torch.randn(2 + 18).double()
    product = Hessian(Risk(Network(model), Examples(*data), Loss(9)))(v)
    assert product[:2].tolist() == [0, 0]
    assert_close(product, Dense(model, data).hessian() @ v)
