"""A recorder's `with` block follows any optimiser, also inside other libraries' trainers."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import oracle
from genbounds import InputError, UpdateRecorder, estimate_bounds

pytestmark = pytest.mark.long

STEPS = 6


def step(model, optimizer, data):
    optimizer.zero_grad()
    F.cross_entropy(model(data[0]), data[1]).backward()
    optimizer.step()


def by_hand(start, sets):
    """Full-batch SGD, with a call of `step` after each update."""
    recorders = []
    for data in sets:
        model = copy.deepcopy(start)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        recorders.append(UpdateRecorder(model))
        for _ in range(STEPS):
            step(model, optimizer, data)
            recorders[-1].step()
    return UpdateRecorder.variance(recorders)


def check(start, train):
    case = oracle.case(start, k=2)
    sets = [(x.float(), y) for x, y in case["train_sets"]]
    models = [copy.deepcopy(start) for _ in sets]
    recorders = []
    for model, data in zip(models, sets, strict=True):
        with UpdateRecorder(model) as recorder:
            train(model, data)
        recorders.append(recorder)
    assert UpdateRecorder.variance(recorders) == pytest.approx(by_hand(start, sets), rel=1e-3)
    case |= {"models": models, "steps": STEPS, "lambdas": [1e9]}
    assert "wang_mao_exact" in estimate_bounds(**case, recorders=recorders).quantity.tolist()


class Outer(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})
        self.inner = torch.optim.SGD(self.param_groups, 0.1)

    def step(self):
        self.inner.step()


def test_an_optimiser_inside_another_counts_once_and_a_stranger_not_at_all():
    def train(model, data):
        stranger = nn.Linear(4, 3)
        optimizers = Outer(model.parameters()), torch.optim.Adam(stranger.parameters())
        for _ in range(STEPS):
            for one, optimizer in zip((model, stranger), optimizers, strict=True):
                step(one, optimizer, data)

    check(nn.Linear(4, 3), train)


def test_the_block_ends_at_the_final_weights_and_then_stops_following():
    model, data = nn.Linear(4, 3).double(), oracle.examples()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with UpdateRecorder(model) as recorder:
        step(model, optimizer, data)
        with pytest.raises(InputError, match="steps by itself"):
            recorder.step()
        model.weight.data *= 0.5
    step(model, optimizer, data)
    assert recorder.steps == 2
    with pytest.raises(InputError, match="saw no step"), UpdateRecorder(copy.deepcopy(model)):
        step(model, optimizer, data)


@pytest.mark.filterwarnings("ignore")
def test_lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 3)

        def forward(self, x):
            return self.layer(x)

        def training_step(self, batch):
            return F.cross_entropy(self(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def train(model, data):
        trainer = lightning.Trainer(max_epochs=STEPS, accelerator="cpu", barebones=True)
        trainer.fit(model, DataLoader(TensorDataset(*data), 100))

    check(Module(), train)


@pytest.mark.filterwarnings("ignore")
def test_hugging_faces_trainer(tmp_path):
    from transformers import Trainer, TrainingArguments

    class Module(nn.Linear):
        def forward(self, x, labels=None):
            logits = super().forward(x)
            return logits if labels is None else {"loss": F.cross_entropy(logits, labels)}

    def train(model, data):
        options = {"optim": "sgd", "learning_rate": 0.1, "lr_scheduler_type": "constant"}
        options |= {"max_grad_norm": 0, "per_device_train_batch_size": 100, "max_steps": STEPS}
        arguments = TrainingArguments(str(tmp_path), use_cpu=True, save_strategy="no", **options)
        examples = [{"x": x, "labels": y} for x, y in zip(*data, strict=True)]
        Trainer(model, arguments, train_dataset=examples).train()

    check(Module(4, 3), train)


def test_models_that_were_all_trained_on_the_pooled_data_are_refused():
    x, y = torch.randn(600, 400), torch.randint(2, (600,))
    *sets, validation, probe, test = zip(x.split(100), y.split(100), strict=True)
    start = nn.Linear(400, 2)
    models = [copy.deepcopy(start) for _ in sets]
    for model in models:
        optimizer = torch.optim.SGD(model.parameters(), 0.5)
        for rows in torch.randint(300, (60, 100)):
            step(model, optimizer, (x[rows], y[rows]))
    with pytest.raises(InputError, match=r"fit train_sets\[0\] far better than they fit probe"):
        estimate_bounds(models, sets, validation=validation, probe=probe, test=test, steps=60)


def layers():
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3))


def test_optimisers_that_hold_different_weights_make_one_update():
    def train(model, data):
        optimizers = [torch.optim.SGD(layer.parameters(), 0.1) for layer in model[::2]]
        for _ in range(STEPS):
            model.zero_grad()
            F.cross_entropy(model(data[0]), data[1]).backward()
            for optimizer in optimizers:
                optimizer.step()

    check(layers(), train)


def test_layers_may_be_unfrozen_later_and_a_training_may_stop_early():
    case = oracle.case(layers(), k=2)
    sets = [(x.float(), y) for x, y in case["train_sets"]]

    def variance(start, pads):
        models, recorders = [copy.deepcopy(start) for _ in sets], []
        for model, data, steps in zip(models, sets, (70, 90), strict=True):
            with UpdateRecorder(model) as recorder:
                optimizer = torch.optim.SGD(model.parameters(), 0.1)
                for t in range(90 if pads else steps):
                    model[0].requires_grad_(t >= 2)
                    optimizer.param_groups[0]["lr"] = 0.1 if t < steps else 0
                    step(model, optimizer, data)
            recorders.append(recorder)
        arguments = case | {"models": models, "steps": 90, "lambdas": [1e9]}
        assert estimate_bounds(**arguments, recorders=recorders).value.notna().all()
        return UpdateRecorder.variance(recorders)

    start = layers()
    expected = variance(start, pads=True)
    start[0].requires_grad_(False)
    assert variance(start, pads=False) == pytest.approx(expected, rel=1e-6)
