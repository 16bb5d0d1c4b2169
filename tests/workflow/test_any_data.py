"""Studies of tables, language models and unusual optimisers, from the file to the results."""

import copy
import math

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F

from genbounds import InputError, estimate_bounds, load_cell
from genbounds.engine.stages.load_artifacts import initial_model, load_pool
from lab import cells_of, compute, study


def computed(lab, settings, target="tables"):
    plan = lab.write(settings).plan()
    cell = cells_of(plan)[0]
    compute(*plan.graph.preflights[cell.trainings[0].key])
    compute(*plan.targets[target].reads, plan.reports[target])
    return cell


def test_ages_and_incomes_in_their_own_units_are_learnt(lab):
    rng = np.random.RandomState(0)
    age = rng.randint(18, 90, 600)
    table = pd.DataFrame({"age": age, "income": rng.randint(9_000, 99_000, 600), "old": age > 50})
    table.to_csv(lab.folder / "people.csv", index=False)
    computed(lab, study(dataset="people.csv", label="old", epochs=20))
    assert lab.table().test_accuracy.min() > 0.95


def test_row_numbers_do_not_give_away_the_labels_of_a_sorted_table(lab):
    noise = np.random.RandomState(0).randn(400)
    table = pd.DataFrame({"Id": range(400), "x": noise, "y": np.arange(400) // 200})
    table.to_csv(lab.folder / "sorted.csv")
    cell = computed(lab, study(dataset="sorted.csv", label="y"))
    assert load_pool(cell.trainings[0].input("data").path).shape == (1,)


LANGUAGE = """
import datasets, torch
from peft import LoraConfig, get_peft_model
from transformers import GPT2Config, GPT2LMHeadModel

def build(shapes, classes):
    shape = GPT2Config(vocab_size=4000, n_embd=16, n_layer=1, n_head=2, n_positions=8)
    base = GPT2LMHeadModel(shape).to(torch.bfloat16)
    return get_peft_model(base, LoraConfig(r=1, target_modules=["c_attn"], fan_in_fan_out=True))

def load():
    ids = torch.randint(30, (48, 6), generator=torch.Generator().manual_seed(0))
    mask = torch.arange(6) < 4 + torch.arange(48)[:, None] % 3
    columns = {"text": ["a b"] * 48, "input_ids": ids, "attention_mask": mask.long()}
    return datasets.Dataset.from_dict(columns).train_test_split(24, seed=0)
"""


def test_a_lora_study_stores_only_its_adapters(lab):
    (lab.folder / "language.py").write_text(LANGUAGE)
    own = {"dataset": "language.py:load", "model": "language.py:build", "width": None}
    settings = study(top={"lambdas": [1e9]}, criterion="next_token", max_probes=2, epochs=2, **own)
    jobs = computed(lab, settings)
    assert all("lora" in name for name in jobs.trainings[0].read("state")["state"])
    table = lab.table()
    cell = load_cell(lab.folder / "results", table.cell_id[0])
    assert cell.loss_cap == 12 * math.log(4000)

    def loss(model, data):
        """By Hugging Face's own loss, one example at a time."""
        rows = zip(data.x[:, None, :6].long(), data.x[:, None, 6:].long(), data.y, strict=True)
        each = [model.model(ids, attention_mask=mask, labels=y[None]).loss for ids, mask, y in rows]
        return torch.stack(each).mean().item()

    pairs = zip(cell.models, cell.train_sets, strict=True)
    gap = np.mean([loss(model, cell.test) - loss(model, train) for model, train in pairs])
    assert table.gap[0] == pytest.approx(gap, abs=1e-5)
    assert (cell.test.y == -100).any()


def test_hugging_faces_data_sets_and_adapters_work_as_they_come():
    import datasets
    from peft import LoraConfig, get_peft_model
    from transformers import BertConfig, BertForSequenceClassification

    shape = BertConfig(vocab_size=30, hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    base = BertForSequenceClassification(shape).to(torch.bfloat16)
    start = get_peft_model(base, LoraConfig(r=1, target_modules=["value"], init_lora_weights=False))
    models = [copy.deepcopy(start).eval() for _ in range(2)]
    for weight in models[1].parameters():
        weight.data += weight.requires_grad * torch.randn_like(weight)

    def sentences():
        ids = [torch.randint(1, 30, (5 + i % 2,)).tolist() for i in range(6)]
        columns = {"idx": range(6), "sentence": ["a b"] * 6, "input_ids": ids, "label": [0, 1] * 3}
        return datasets.Dataset.from_dict(columns)

    *sets, validation, probe, test = [sentences() for _ in range(5)]
    options = {"steps": 1, "lambdas": [1e9], "max_probes": 2, "noise_draws": 1}
    table = estimate_bounds(models, sets, validation=validation, probe=probe, test=test, **options)

    def loss(model, data):
        logits = [model.double()(torch.tensor([ids])).logits for ids in data["input_ids"]]
        return F.cross_entropy(torch.cat(logits), torch.tensor(data["label"])).item()

    gaps = [loss(model, test) - loss(model, own) for model, own in zip(models, sets, strict=True)]
    assert table.gap[0] == pytest.approx(np.mean(gaps), abs=1e-6)
    with pytest.raises(InputError, match="has the parts train, test; pass one"):
        estimate_bounds(models, sets, validation=test.train_test_split(2), probe=probe, test=test)


OWN = """
import torch
from torch import nn

class Averaging(torch.optim.SGD):
    '''Steps from one point, and is to be measured at the mean of all that it has visited.'''
    def __init__(self, parameters, settings):
        super().__init__(parameters, settings.lr)
        self.weights = parameters
        self.other = [weight.detach().clone() for weight in parameters]
        self.count = 1
        self.is_training = False

    def train(self, mode=True):
        if mode != self.is_training:
            for i, weight in enumerate(self.weights):
                weight.data, self.other[i] = self.other[i], weight.data.clone()
        self.is_training = mode

    def eval(self):
        self.train(False)

    def step(self, closure=None):
        assert self.is_training
        super().step()
        self.count += 1
        for mean, weight in zip(self.other, self.weights):
            mean.lerp_(weight.detach(), 1 / self.count)

class Curved(torch.optim.SGD):
    '''Adds a Hessian product to the gradient, for which it needs the graph.'''
    def __init__(self, parameters, settings):
        super().__init__(parameters, settings.lr, momentum=0.5)
        self.calls = 0

    def step(self, closure=None):
        self.calls += 1
        weights = self.param_groups[0]["params"]
        gradients = [weight.grad for weight in weights]
        products = torch.autograd.grad(gradients, weights, [g.detach() for g in gradients])
        for weight, product in zip(weights, products):
            weight.grad = weight.grad.detach() + 0.1 / self.calls * product
        super().step()

weighted = nn.CrossEntropyLoss(torch.tensor([1, 2, 3.0], dtype=torch.float64), reduction="none")

def teacher(shape, classes):
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 4).requires_grad_(False), nn.Linear(4, 3))
    def drift(layer, inputs):
        if layer.training:
            layer.bias.data += 1
    model[1].register_forward_pre_hook(drift)
    return model
"""


def trained(lab, **base):
    (lab.folder / "own.py").write_text(OWN)
    plan = lab.write(study(**base)).plan()
    job = cells_of(plan)[0].trainings[0]
    compute(*plan.graph.preflights[job.key], job)
    return job


@pytest.mark.parametrize(
    "own",
    [
        {"optimizer": "own.py:Averaging"},
        {"optimizer": "own.py:Curved"},
        {"criterion": "own.py:weighted", "loss_cap": 9, "momentum": 0},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Using backward")
def test_a_training_ends_where_a_plain_float64_loop_does(lab, own):
    job = trained(lab, batch_size=60, **own)
    assert not any(check.read("notes")["notes"] for check in lab.plan().graph.preflights[job.key])
    pool = load_pool(job.input("data").path)
    model = initial_model(job.settings, pool, job.files).double()
    x, y = pool.training(torch.from_numpy(job.read()["indices"]), job.settings, "cpu")
    make = job.files.get("optimizer") or (lambda weights, _: torch.optim.SGD(weights, 0.05))
    optimizer = make(list(model.parameters()), job.settings)
    criterion = job.files.get("criterion") or F.cross_entropy
    getattr(optimizer, "train", bool)()
    for _ in range(4):
        optimizer.zero_grad()
        criterion(model(x.double()), y).mean().backward(create_graph=True)
        optimizer.step()
    getattr(optimizer, "eval", bool)()
    for name, weight in model.state_dict().items():
        np.testing.assert_allclose(job.read()["state"][name], weight, atol=1e-5)


def test_a_frozen_weight_that_changes_is_stored(lab):
    state = trained(lab, model="own.py:teacher", width=None).read("state")["state"]
    assert set(state) == {"1.bias", "2.weight", "2.bias"}
