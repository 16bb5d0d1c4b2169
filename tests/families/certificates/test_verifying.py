"""A saved certificate is confirmed if it is honest, and never believed."""

import copy
from dataclasses import replace

import pytest
import torch
from sklearn.neighbors import KNeighborsClassifier
from torch import nn

from genbounds import InputError, certificates
from genbounds.certificates import verify
from genbounds.families.certificates import certificate_file

OPTIONS = {
    "pick_to_learn": {"rounds": 5, "steps": 5, "final_steps": 20, "lr": 0.05},
    "pac_bayes": {"prior_epochs": 3, "lr": 0.05, "passes": 1},
    "by_compression": {"epochs": 3},
    "hold_out": {},
}


def halves(n=400):
    x = torch.randn(n, 4)
    return x, (x[:, 0] > 0).long()


class Case:
    def __init__(self, method, folder):
        torch.manual_seed(0)
        self.method = method
        self.data = halves()
        self.start = nn.Sequential(nn.Linear(4, 6), nn.Dropout(0.1), nn.ReLU(), nn.Linear(6, 2))
        certify = getattr(certificates, method)
        self.found = certify(self.start, self.data, delta=0.05, **OPTIONS[method])
        self.path = folder / "honest.cert"
        self.found.save(self.path)

    def forged(self, hardware=None, arrays=None, **changes):
        """With a checksum that fits."""
        saved = certificate_file.read(self.path)
        evidence = saved.claim.evidence
        if hardware:
            other = evidence.arithmetic.model_copy(update={"hardware": hardware})
            changes["evidence"] = evidence.model_copy(update={"arithmetic": other})
        path = self.path.with_name("forged.cert")
        claim = saved.claim.model_copy(update=changes)
        certificate_file.write(
            path, certificate_file.Saved(claim, {**saved.arrays, **(arrays or {})})
        )
        return path


@pytest.fixture(scope="module", params=OPTIONS)
def case(request, tmp_path_factory):
    return Case(request.param, tmp_path_factory.mktemp("saved"))


def test_an_honest_file_gives_the_same_certificate(case):
    torch.manual_seed(1)
    again = verify(case.path, case.start, case.data)
    for name in ("value", "delta", "counts", "assumptions"):
        assert getattr(again, name) == getattr(case.found, name)
    torch.testing.assert_close(again.model.state_dict(), case.found.model.state_dict())
    assert "those in the file" in str(again) and "author's word" in str(again)


def test_the_order_of_the_data_matters_only_where_a_prior_takes_a_share(case):
    reversed_data = tuple(part.flip(0) for part in case.data)
    if case.method == "pac_bayes":
        with pytest.raises(InputError, match="their order"):
            verify(case.path, case.start, reversed_data)
    else:
        assert verify(case.path, case.start, reversed_data).value == case.found.value


def test_other_data_and_another_start_are_refused(case):
    x, y = case.data
    moved, flipped = x.clone(), y.clone()
    moved[7, 2] += 0.01
    flipped[3] ^= 1
    for data in [(moved, y), (x, flipped), (x[1:], y[1:]), (-x, y)]:
        with pytest.raises(InputError, match="not the data"):
            verify(case.path, case.start, data)
    nudged = copy.deepcopy(case.start)
    nudged[0].weight.data[2, 1] += 1e-3
    for model in (nudged, nn.Linear(4, 2)):
        with pytest.raises(InputError, match="not the model"):
            verify(case.path, model, case.data)


def test_every_changed_or_missing_byte_is_refused(case):
    honest = case.path.read_bytes()
    path = case.path.with_name("damaged.cert")
    places = [*range(0, len(honest), 37), len(honest) - 1]
    changed = [honest[:i] + bytes([honest[i] ^ 1]) + honest[i + 1 :] for i in places]
    for damaged in [*changed, honest[:-1], honest + b"\0", b""]:
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"damaged|not a certificate"):
            verify(path, case.start, case.data)


def test_no_count_or_assumption_in_the_file_is_believed(case):
    path = case.forged(counts=dict.fromkeys(case.found.counts, 1), assumptions=())
    again = verify(path, case.start, case.data)
    assert (again.counts, again.assumptions) == (case.found.counts, case.found.assumptions)
    name, weights = next(iter(certificate_file.read(case.path).arrays.items()))
    for changes in [{"value": 0.01}, {"delta": 0.001}, {"arrays": {name: weights.flip(0)}}]:
        with pytest.raises(InputError, match=r"not confirmed|message"):
            verify(case.forged(**changes), case.start, case.data)


def test_a_claim_of_other_hardware_excuses_only_what_rounding_can_explain(case):
    for value in (0.001, case.found.value - 0.01, float("nan")):
        with pytest.raises(InputError, match="not confirmed"):
            verify(case.forged("an abacus", value=value), case.start, case.data)
    if case.method in ("hold_out", "by_compression"):
        return
    other_weights = {"0.weight": certificate_file.read(case.path).arrays["0.weight"] + 0.1}
    with pytest.raises(InputError, match=r"it states 0\.001"):
        verify(case.forged("an abacus", other_weights, value=0.001), case.start, case.data)
    path = case.forged("an abacus", other_weights, value=case.found.value - 0.01)
    again = verify(path, case.start, case.data)
    assert again.value == case.found.value
    assert "an abacus" in again.unconfirmed[0] and "model that was trained here" in str(again)


def test_data_and_a_start_that_were_rounded_otherwise_are_accepted(case):
    x, y = case.data
    start = copy.deepcopy(case.start)
    start[0].weight.data *= 1 + 2e-7 * torch.randn(6, 4)
    again = verify(case.path, start, (x * (1 + 1e-6 * torch.randn_like(x)), y))
    assert "up to rounding" in str(again) and again.value == pytest.approx(
        case.found.value, abs=0.2
    )


def test_the_file_holds_the_model_as_it_was_certified(case, tmp_path):
    found = replace(case.found, model=nn.Linear(1, 1))
    found.save(tmp_path / "again.cert")
    assert (tmp_path / "again.cert").read_bytes() == case.path.read_bytes()


def test_checking_compression_takes_little_more_than_one_pass(tmp_path):
    seen = []

    class Counting(nn.Linear):
        def forward(self, x):
            seen.append(len(x))
            return super().forward(x)

    start, data = Counting(4, 2), halves(2000)
    certificates.by_compression(start, data, delta=0.05, epochs=2).save(tmp_path / "c.cert")
    seen.clear()
    verify(tmp_path / "c.cert", start, data)
    assert 2000 <= sum(seen) < 1.5 * 2000


def test_a_learner_with_groups_and_what_rests_on_it(tmp_path):
    (x, y), inputs = (part.numpy() for part in halves()), torch.randn(300, 4).numpy()
    learner, groups = KNeighborsClassifier(1), torch.arange(400) // 2
    first = certificates.pick_to_learn(learner, (x, y), delta=0.02, rounds=5, groups=groups)
    other = KNeighborsClassifier(5).fit(x, y)
    with pytest.raises(InputError, match="was made with groups"):
        certificates.by_disagreement(other, first, inputs, delta=0.03)
    second = certificates.by_disagreement(other, first, inputs, delta=0.03, groups=groups[:300])
    path = tmp_path / "second.cert"
    second.save(path)
    earlier = (learner, (x, y), {"groups": groups})
    again = verify(path, other, inputs, groups=groups[:300], earlier=earlier)
    assert (again.value, again.delta) == (second.value, 0.05)
    mistakes = {
        "earlier=": (other, None),
        "with groups": (other, earlier[:2]),
        "not the data": (other, (learner, (x, y), {"groups": groups.roll(1)})),
        "not confirmed": (KNeighborsClassifier(5).fit(x, 1 - y), earlier),
    }
    for message, (model, given) in mistakes.items():
        with pytest.raises(InputError, match=message):
            verify(path, model, inputs, groups=groups[:300], earlier=given)


def test_ones_own_criterion_is_passed_again(tmp_path):
    def missed(outputs, labels):
        return 1 - outputs.softmax(1).gather(1, labels[:, None].long())[:, 0]

    model, data = nn.Linear(4, 2), halves()
    found = certificates.hold_out(model, data, delta=0.05, criterion=missed, loss_range=(0, 1))
    found.save(tmp_path / "own.cert")
    assert verify(tmp_path / "own.cert", model, data, criterion=missed).value == found.value
    with pytest.raises(InputError, match="pass that function"):
        verify(tmp_path / "own.cert", model, data)
