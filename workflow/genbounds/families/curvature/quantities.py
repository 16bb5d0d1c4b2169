"""The family's numbers, all of the Hessian of the training loss at the trained weights."""

from genbounds.report.quantities import Quantity

TRACE = Quantity("hessian_trace", "Hessian trace", "measure", "curvature")
TOP_EIGENVALUE = Quantity("top_eigenvalue", "Top eigenvalue", "measure", "curvature")
ALIGNMENT = Quantity("alignment", "Alignment", "measure", "curvature", "other_splits")
QUANTITIES = (TRACE, TOP_EIGENVALUE, ALIGNMENT)
