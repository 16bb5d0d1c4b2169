"""The public functions that certify a model on the caller's data. `methods` does the work."""

from typing import Any

from torch import nn

from genbounds.core.data.examples import Data
from genbounds.core.data.sample import Sample
from genbounds.core.errors import InputError
from genbounds.core.predicting.networks import class_number, tokenised
from genbounds.core.settings.base import check
from genbounds.families.certificates import methods
from genbounds.families.certificates.certificate import Certificate, Confidence
from genbounds.families.certificates.losses import targets_of
from genbounds.families.certificates.measure import Measure
from genbounds.families.certificates.settings import Compressing, Picking, Posterior
from genbounds.report.quantities import ERROR


def pick_to_learn(
    model: Any,
    data: Data,
    *,
    delta: float,
    tried: int = 1,
    pretrained: bool = False,
    repeats: str | None = None,
    groups: Any = None,
    rounds: int = 100,
    picks: int = 5,
    steps: int = 20,
    final_steps: int = 500,
    lr: float = 0.002,
    batch_size: int = 64,
    distortion: float = 0.0,
    seed: int = 0,
) -> Certificate:
    """Trains a copy of the model on its own mistakes, and certifies it with no held-out example.

    Args:
        model: the start: a torch model, or a learner with `fit` and `predict` that gives the same
            model whenever it is fitted to the same examples. One that already fits the data is
            refused, unless it is `pretrained`.
        data: independent examples, in any form that `hessian_trace` takes. For a learner, a pair
            `(X, y)` of arrays or data frames.
        delta: the chance that the certificate is false; below 0.5.
        tried: how many settings, seeds or models you tried on this data before you chose this one.
        pretrained: declares that the start was trained, and only on other data.
        repeats: what equal examples are, if the data has many. `"drop"`: they are copies, so one
            of each is kept. `"keep"`: they are independent draws that happen to be equal.
        groups: a label for each example. Those with one label, such as one patient's or the
            augmented copies of one image, stay together and count as one.
        rounds: how often some of the model's mistakes are added to the examples that it trains on.
        picks: how many mistakes each round adds.
        steps: of Adam, after each round. This and the next four are only for a torch model; a
            learner is fitted anew after each round.
        final_steps: of Adam, after the last round.
        lr: Adam's learning rate.
        batch_size: the examples in each step.
        distortion: the strength, up to 3, of random turns, zooms, shifts and warps of images.
        seed: of the batches and the distortions.

    Example:
        >>> import torch
        >>> from genbounds import certificates
        >>> x = torch.randn(500, 2)
        >>> data = x, (x[:, 0] * x[:, 1] > 0).long()
        >>> start = torch.nn.Sequential(
        ...     torch.nn.Linear(2, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2)
        ... )
        >>> found = certificates.pick_to_learn(start, data, delta=0.05, rounds=10, lr=0.02)
        >>> found.value < 0.5
        True
    """
    settings = Picking.from_keywords(locals())
    confidence = Confidence.of(delta, tried)
    pretrained = check(bool, pretrained, "pretrained")
    sample = Sample.read(data, "data", model, repeats, groups, "classes")
    return methods.pick_to_learn(model, sample, confidence, settings, pretrained)


def pac_bayes(
    model: nn.Module,
    data: Data,
    *,
    delta: float,
    tried: int = 1,
    pretrained: bool = False,
    repeats: str | None = None,
    groups: Any = None,
    prior_share: float = 0.5,
    prior_epochs: int = 10,
    prior_scale: float = 0.01,
    epochs: int = 2,
    posterior_lr: float = 0.002,
    passes: int = 5,
    lr: float = 0.002,
    batch_size: int = 64,
    distortion: float = 0.0,
    seed: int = 0,
) -> Certificate:
    """Trains a Gaussian over a copy's weights, and certifies the model that draws from it.

    Args:
        model, data, delta, tried, pretrained, repeats, groups: as for `pick_to_learn`.
        prior_share: the share of the data that trains the prior. The certificate counts only the
            rest. With 0, the prior is centred on the start.
        prior_epochs: of the prior's training, by Adam.
        prior_scale: the prior's standard deviation.
        epochs: of the posterior's training, by SGD with momentum.
        posterior_lr: that training's learning rate. With n certified examples, it is stable up to
            n × prior_scale² / 50. The default is lowered to that, and a higher value is refused.
        passes: over the data, to count the posterior's errors; at most 20.
        lr, batch_size, distortion, seed: as for `pick_to_learn`.

    Example:
        >>> import torch
        >>> from genbounds import certificates
        >>> x = torch.randn(500, 2)
        >>> data = x, (x[:, 0] * x[:, 1] > 0).long()
        >>> start = torch.nn.Sequential(
        ...     torch.nn.Linear(2, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2)
        ... )
        >>> found = certificates.pac_bayes(start, data, delta=0.05, prior_epochs=30, lr=0.02)
        >>> found.counts["certified_on"], found.value < 0.5
        (250, True)
    """
    settings = Posterior.from_keywords(locals())
    confidence = Confidence.of(delta, tried)
    pretrained = check(bool, pretrained, "pretrained")
    sample = Sample.read(data, "data", model, repeats, groups, "classes")
    return methods.pac_bayes(model, sample, confidence, settings, pretrained)


def by_compression(
    model: nn.Module,
    data: Data,
    *,
    delta: float,
    tried: int = 1,
    pretrained: bool = False,
    repeats: str | None = None,
    groups: Any = None,
    criterion: Any = "error",
    loss_range: tuple[float, float] | None = None,
    smoothing: float = 0.05,
    dimension: int | None = None,
    levels: int = 7,
    spacing: float = 2.0,
    bit_price: float = 1.0,
    epochs: int = 30,
    lr: float = 0.1,
    batch_size: int = 128,
    seed: int = 0,
) -> Certificate:
    """Trains a model that a short message describes, and certifies it with no held-out example.

    Only the weights that require a gradient are trained, such as a head or LoRA's factors. The
    bound pays for the message, so you may try any values of `dimension` and the six options after
    it, and keep the best result without counting them in `tried`.

    Args:
        model: the start, a torch model. One that already fits the data is refused, unless it is
            `pretrained`.
        data, delta, tried, pretrained, repeats, groups: as for `pick_to_learn`.
        criterion, loss_range, smoothing: the error or a loss, as for `hold_out`.
        dimension: of the random subspace in which the weights move. By default, a quarter of the
            number of examples. It is lowered to the number of weights, if that is smaller.
        levels: how many evenly spaced values each coordinate may take; an odd number.
        spacing: the distance between two levels when training begins. Training adjusts it.
        bit_price: above 1, training prefers a shorter message; below 1, a smaller loss.
        epochs: of the training, by Adam.
        lr: Adam's learning rate, in units of the spacing.
        batch_size: the examples in each step.
        seed: of the subspace and the batches.

    Example:
        >>> import torch
        >>> from genbounds import certificates
        >>> x = torch.randn(2000, 20)
        >>> data = x, (x[:, 0] > x[:, 1]).long()
        >>> found = certificates.by_compression(torch.nn.Linear(20, 2), data, delta=0.05)
        >>> found.counts["bits"] == 8 * len(found.message), found.value < 0.25
        (True, True)
    """
    settings = Compressing.from_keywords(locals())
    confidence = Confidence.of(delta, tried)
    pretrained = check(bool, pretrained, "pretrained")
    measure = Measure.of(criterion, loss_range, smoothing)
    sample = Sample.read(data, "data", model, repeats, groups, targets_of(measure))
    return methods.by_compression(model, sample, confidence, settings, pretrained, measure)


def hold_out(
    model: Any,
    data: Data,
    *,
    delta: float,
    tried: int = 1,
    repeats: str | None = None,
    groups: Any = None,
    criterion: Any = "error",
    loss_range: tuple[float, float] | None = None,
    smoothing: float = 0.05,
    positive: Any = None,
    by: Any = None,
) -> Certificate:
    """Certifies a trained model on examples that had no part in training or choosing it.

    Args:
        model: the trained model. It may be frozen or quantised, or give one logit. It may also be
            a fitted learner with `predict`, or a Hugging Face `pipeline` for texts.
        data: as for `pick_to_learn`. For a pipeline, `(texts, labels)`, or only texts.
        delta, tried, repeats, groups: as for `pick_to_learn`.
        criterion: what to certify: any of those of `from_predictions`. A function gets a torch
            model's outputs and the labels as tensors, and a learner's predictions and the labels
            as arrays. A torch model also has `"cross_entropy"` and `"logistic"`, which need a
            `loss_range`. `"next_token"` and `"per_token"` give a language model's bits per token,
            in which each example, or each group of passages, is one document.
        loss_range, positive, by: as for `from_predictions`.
        smoothing: for bits per token, the weight α of a uniform guess that is mixed into the
            model's probabilities, which bounds the loss.

    Example:
        >>> import torch
        >>> from genbounds import certificates
        >>> model = torch.nn.Linear(5, 2)
        >>> x = torch.randn(1000, 5)
        >>> found = certificates.hold_out(model, (x, model(x).argmax(1)), delta=0.05)
        >>> found.counts["errors"], round(found.value, 4)
        (0, 0.003)
    """
    confidence = Confidence.of(delta, tried)
    model, data = tokenised(model, data)
    measure = Measure.of(criterion, loss_range, smoothing, class_number(model, positive))
    sample = Sample.read(data, "data", model, repeats, groups, targets_of(measure))
    return methods.hold_out(model, sample, confidence, measure, by)


def by_disagreement(
    model: Any,
    certified: Certificate,
    inputs: Any,
    *,
    delta: float,
    tried: int = 1,
    repeats: str | None = None,
    groups: Any = None,
) -> Certificate:
    """Certifies any trained model by how seldom it differs from a certified one.

    Args:
        model: the trained torch model or fitted learner to certify.
        certified: its model counts as it was when it was certified, whatever you did to it since.
        inputs: of examples that neither model has seen, without labels: a tensor, a tuple or a
            dictionary of them, or a `Dataset` or `DataLoader` of those. For learners, an array
            or a data frame.
        delta: the chance that the rate of disagreement is underestimated. The result's `delta` is
            the sum of this and that of `certified`.
        tried, repeats, groups: for these inputs, as for `pick_to_learn`.

    Example:
        >>> import torch
        >>> from genbounds import certificates
        >>> model = torch.nn.Linear(5, 2)
        >>> x = torch.randn(1000, 5)
        >>> first = certificates.hold_out(model, (x, model(x).argmax(1)), delta=0.025)
        >>> found = certificates.by_disagreement(model, first, torch.randn(1000, 5), delta=0.025)
        >>> found.delta, round(found.value, 4)
        (0.05, 0.0074)
    """
    confidence = Confidence.of(delta, tried)
    if not isinstance(certified, Certificate):
        raise InputError(f"certified must be a Certificate, not a {type(certified).__name__}")
    if certified.quantity.loss != ERROR:
        raise InputError(f"certified must be about the error rate, not {certified.quantity.loss}")
    if certified._certified is None:
        raise InputError("certified must hold its model, unlike a subgroup's or one of predictions")
    theirs, ours = (
        Sample.read(inputs, "inputs", one, repeats, groups, None)
        for one in (certified._certified, model)
    )
    return methods.by_disagreement(model, ours, certified, theirs, confidence)
