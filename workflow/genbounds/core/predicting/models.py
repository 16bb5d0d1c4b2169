"""The predictions of either kind of model."""

from typing import Any

import numpy as np

from genbounds.core.curvature.network import Network
from genbounds.core.data.sample import Sample
from genbounds.core.devices import apart_from_the_caller
from genbounds.core.predicting.learners import checked_predictions
from genbounds.core.predicting.networks import admitted, predictions, refuse_probability


def guesses_of(model: Any, sample: Sample, name: str) -> np.ndarray:
    """The class that the model predicts for each example, once it has passed its checks.

    A `Network` has passed them already.
    """
    if sample.rows:
        sample.rows.check_classes("the data")
        return checked_predictions(model, sample.rows, name)
    examples = sample.given
    examples = examples._replace(y=examples.y.squeeze(1) if examples.y.ndim > 1 else examples.y)
    with apart_from_the_caller():
        network = model if isinstance(model, Network) else admitted(model, examples, name)
        refuse_probability(network, examples.x, name)
        return predictions(network, examples.x).numpy()
