"""Draws records.png: our certificates beside the published ones in literature.csv."""

from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from genbounds.families.certificates.quantities import in_per_cent
from genbounds.report import style

HERE = Path(__file__).parent
SOURCES = [HERE / "certificates.csv", HERE.parent / "workstation/certificates/certificates.csv"]
EXPERIMENTS = {
    "mnist": ("MNIST", "random weights"),
    "cifar10_dinov2": ("CIFAR-10", "DINOv2 features"),
    "cifar10_resnet50": ("CIFAR-10", "ImageNet features"),
    "sst2_minilm": ("SST-2", "MiniLM features"),
    "sst2_mpnet": ("SST-2", "MPNet features"),
}
METHODS = {
    "compression": "compression",
    "pick_to_learn": "Pick-to-Learn",
    "pac_bayes_learned": "PAC-Bayes with a learned prior",
}
OURS = {"color": style.BLUE, "label": "genbounds"}
PUBLISHED = {"color": "0.75", "label": "Published elsewhere"}
FOOTER = (
    "Each label gives the method and what the model started from. The rows differ in the number n "
    "of examples and in the probability δ that the certificate is false, so compare like with "
    "like. Where the KL divergence is near 0, PAC-Bayes has hardly moved from its prior, and is in "
    "effect a hold-out bound on the half of the data that the prior did not see. The n of "
    "Bazinet et al. is approximate."
)


def records() -> pd.DataFrame:
    ours = pd.concat(map(pd.read_csv, SOURCES))
    ours = ours[ours.experiment.isin(EXPERIMENTS) & ours.method.isin(METHODS)]
    data, start = zip(*ours.experiment.map(EXPERIMENTS), strict=True)
    ours = ours.assign(data=data, start=start, method=ours.method.map(METHODS), work="genbounds")
    return pd.concat([ours, pd.read_csv(HERE / "literature.csv")], ignore_index=True)


def panel(ax: Axes, rows: pd.DataFrame) -> None:
    for place, row in enumerate(rows.itertuples()):
        is_ours = row.work == "genbounds"
        bars = ax.barh(place, row.certificate, 0.7, **(OURS if is_ours else PUBLISHED))
        value = in_per_cent(row.certificate) if is_ours else f"{100 * row.certificate:g}%"
        source = "" if is_ours else f"; {row.work}"
        divergence = "" if pd.isna(row.kl) else f"; KL = {row.kl:.2g} nats"
        text = f"{value}  (n = {row.n:,}; δ = {row.delta:g}{divergence}{source})"
        ax.bar_label(bars, [text], padding=3, fontsize=7)
    ax.set_yticks(range(len(rows)), rows.method + ", " + rows.start, fontsize=7)
    ax.set(title=rows.data.iloc[0], ylim=(len(rows) - 0.4, -0.6), xlabel="certified error")
    ax.set_xlim(0, min(1.1, 2.1 * rows.certificate.max()))
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.grid(False)


if __name__ == "__main__":
    panels = [rows.sort_values("certificate") for _, rows in records().groupby("data", sort=False)]
    title = "Guaranteed upper limits on the error; lower is better"
    with style.canvas([HERE / "records.png"], len(panels), 1, title, FOOTER, (8, 2.3)) as axes:
        axes[0, 0].get_gridspec().set_height_ratios([len(rows) for rows in panels])
        for ax, rows in zip(axes[:, 0], panels, strict=True):
            panel(ax, rows)
