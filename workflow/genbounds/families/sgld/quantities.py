"""What each of the family's numbers is."""

from genbounds.scheduling.family import Quantity

LOSS = "0-1 error"
FROM_THE_PRIOR = "one training example, from the prior"

QUANTITIES = (
    Quantity("negrea", "Negrea et al.", "expected", LOSS, FROM_THE_PRIOR),
    Quantity("negrea_pointwise", "Negrea et al., pointwise", "expected", LOSS, FROM_THE_PRIOR),
    Quantity("langevin_cmi", "Langevin CMI", "expected", LOSS, "one unused candidate"),
    Quantity("mou", "Mou et al.", "expected", LOSS),
    Quantity("mou_matched", "Mou et al., matched constant", "expected", LOSS),
    Quantity("pensia", "Pensia et al.", "expected", LOSS),
    # Without clipping, the largest gradient seen stands in for the Lipschitz constant.
    Quantity("pensia_proxy", "Pensia et al. (proxy for L)", "measure", LOSS),
    # The authors take a root of each example's own noise path, which is biased low.
    Quantity(
        "negrea_pointwise_one_path",
        "Pointwise, authors' estimator (biased low)",
        "measure",
        LOSS,
        FROM_THE_PRIOR,
    ),
    Quantity(
        "langevin_cmi_one_path",
        "Langevin CMI, authors' estimator (biased low)",
        "measure",
        LOSS,
        "one unused candidate",
    ),
)
