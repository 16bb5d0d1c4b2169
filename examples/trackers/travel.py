"""A tracker that sees every step, and a measure that is computed from what it has seen."""

import statistics


class PathLength:
    def __init__(self, settings):
        self.start = None
        self.latest = None
        self.length = 0.0

    def step(self, weights, gradient, lr):
        if self.start is None:
            self.start = self.latest = weights
        self.length += (weights - self.latest).norm().item()
        self.latest = weights

    def result(self):
        return {"length": self.length, "distance": (self.latest - self.start).norm()}


def lengths(cell):
    """How far the weights travelled, and how far they got."""
    values = {}
    for name in ("length", "distance"):
        per_model = [result[name] for result in cell.tracked["path"]]
        stderr = statistics.stdev(per_model) / len(per_model) ** 0.5
        values[name] = {"value": statistics.mean(per_model), "stderr": stderr}
    return {"values": values, "label": "Path", "units": "weights' norm", "kind": "measure"}
