"""Reads a network's structure from its autograd graph.

The main question is whether the logits are piecewise linear in each single weight. If they are,
∂²logits/∂w² = 0 for every weight w, so the Hessian and the Gauss-Newton matrix have the same
diagonal. An operation that is not listed here counts as curved.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter

from torch import Tensor
from torch.autograd.graph import Node

_ACTIVATIONS = {"Relu", "LeakyRelu", "Hardtanh", "Threshold", "Abs"}
_PIECEWISE_LINEAR = {
    *("Add", "Sub", "Rsub", "Neg", "Sum", "Mean", "Cat", "Stack", "ConstantPadNd"),
    *("T", "Transpose", "Permute", "View", "UnsafeView", "ReshapeAlias", "Expand", "Squeeze"),
    *("Unsqueeze", "Slice", "Select", "Split", "Clone", "ToCopy", "Alias", "Embedding"),
    "AsStrided",
    "Amax",
    *_ACTIVATIONS,
    *(f"{kind}Pool{d}D" for kind in ("Avg", "AdaptiveAvg", "AdaptiveMax") for d in (2, 3)),
    *("MaxPool2DWithIndices", "MaxPool3DWithIndices"),
}
_FACTORS = {
    "Addmm": (1, 2),
    **dict.fromkeys(("Mm", "Bmm", "Mul", "Convolution"), (0, 1)),
    **dict.fromkeys(("NativeBatchNorm", "CudnnBatchNorm"), (0, 1)),
}
"""Products, and which two of their operands are multiplied."""


def is_piecewise_linear(logits: Tensor) -> bool:
    """True if no curved operation is used, and no product has one parameter in both factors."""
    return all(_keeps_linearity(node, operands) for node, operands in _dependencies(logits))


def is_elementwise(output: Tensor, source: Node) -> bool:
    """True if the output is a piecewise linear activation of the source's result."""
    node = output.grad_fn
    return bool(node and _operation(node) in _ACTIVATIONS and node.next_functions[0][0] is source)


def has_branches(logits: Tensor, activations: Sequence[Tensor]) -> bool:
    """True if an operation joins two values computed from the activations: a skip connection."""
    graph = _graph(logits)
    passed = {activation.grad_fn for activation in activations}
    for node in TopologicalSorter(graph).static_order():
        sources = sum(source in passed for source in graph[node])
        if sources > 1:
            return True
        if sources:
            passed.add(node)
    return False


def independent_products(outputs: Tensor) -> Iterator[Node]:
    """Yield the matrix products whose factors both depend on parameters, but on different ones."""
    for node, operands in _dependencies(outputs):
        if _operation(node) in ("Addmm", "Mm", "Bmm"):
            left, right = operands[-2:]
            if left and right and left.isdisjoint(right):
                yield node


def parameter_uses(output: Tensor) -> Counter[int]:
    """Count the operations that read each parameter, by the parameter's `id`."""
    sources = (source for inputs in _graph(output).values() for source in inputs)
    return Counter(id(source.variable) for source in sources if hasattr(source, "variable"))


def embedding_tables(output: Tensor) -> set[int]:
    """Return the `id` of each parameter that serves as an embedding's table."""
    graph = _graph(output)
    sources = (source for node in graph if "Embedding" in node.name() for source in graph[node])
    return {id(source.variable) for source in sources if hasattr(source, "variable")}


def share_operations(first: Tensor, second: Tensor) -> bool:
    """True if two outputs depend on one and the same computed value."""
    common = _graph(first).keys() & _graph(second).keys()
    return not all(hasattr(node, "variable") for node in common)


def _graph(output: Tensor) -> dict[Node, list[Node]]:
    """Map each node behind the output to the nodes that it reads."""
    graph: dict[Node, list[Node]] = {}
    pending = [output.grad_fn] if output.grad_fn else []
    while pending:
        if (node := pending.pop()) not in graph:
            graph[node] = [source for source, _ in node.next_functions if source is not None]
            pending += graph[node]
    return graph


def _dependencies(output: Tensor) -> Iterator[tuple[Node, list[frozenset[Node]]]]:
    """Yield each operation, with the parameters that each of its operands depends on."""
    depends_on: dict[Node | None, frozenset[Node]] = {None: frozenset()}
    for node in TopologicalSorter(_graph(output)).static_order():
        if hasattr(node, "variable"):
            depends_on[node] = frozenset([node])
        else:
            operands = [depends_on[source] for source, _ in node.next_functions]
            depends_on[node] = frozenset().union(*operands)
            yield node, operands


def _operation(node: Node) -> str:
    """Name a node's operation. A custom function has no closing digit, so it matches no list."""
    return re.sub(r"Backward\d$", "", node.name())


def _keeps_linearity(node: Node, operands: list[frozenset[Node]]) -> bool:
    operation = _operation(node)
    if operation == "Div":
        return not any(operands[1:])
    if operation in _FACTORS:
        left, right = (
            operands[i] if i < len(operands) else frozenset() for i in _FACTORS[operation]
        )
        uses_batch_statistics = getattr(node, "_saved_training", False)
        return not (left & right) and not uses_batch_statistics
    return operation in _PIECEWISE_LINEAR
