"""Writes tokens.npz: sequences of 8 tokens, labelled by the commonest of the tokens 0 to 3."""

import numpy as np

x = np.random.default_rng(0).integers(6, size=(1400, 8))
y = (x[:, :, None] == np.arange(4)).sum(1).argmax(1)
np.savez("tokens.npz", x_train=x[:800], y_train=y[:800], x_test=x[800:], y_test=y[800:])
