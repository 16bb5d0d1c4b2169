"""The settings of the data and the model, which every kind of training shares."""

import math
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    model_validator,
)

from genbounds.core.errors import suggest
from genbounds.core.settings.base import (
    Count,
    Fraction,
    Paths,
    Positive,
    Seed,
    Settings,
    ValueSet,
    Whole,
    Word,
)

WIDTHS = {"mlp": 512, "linear": 1, "resnet": 1} | dict.fromkeys(
    ["cnn", "cifar_cnn", "bn_cnn", "strided_cnn"], 128
)
"""The built-in models, with their default widths."""
MAX_WEIGHTS = 2e9
SOURCES = ("official", "mlxtend", "subset")
TOKENS = ("tokens", "next tokens")
"""The kinds of label that have an entry for each token. The second may come from the inputs."""

IDX_FILES = tuple(
    f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")
)
TITLES = {"mnist": "MNIST", "fashion_mnist": "Fashion-MNIST", "cifar10": "CIFAR-10"}
PIXEL_STATISTICS = {
    "mnist": ([0.1307], [0.3081]),
    "fashion_mnist": ([0.2860], [0.3530]),
    "cifar10": ([125.3 / 255, 123.0 / 255, 113.9 / 255], [63.0 / 255, 62.1 / 255, 66.7 / 255]),
}
"""The mean and standard deviation of each channel, for pixels in [0, 1]."""

Scalar = StrictBool | StrictInt | StrictFloat | StrictStr | None
Arguments = dict[str, Scalar | list[Scalar]]
Repeats = Word[Literal["drop", "keep"]]


class KnownDataset(NamedTuple):
    """A built-in data set. Its checksums identify it, so planning needs no data."""

    train_size: int
    heldout_size: int
    checksums: tuple[str, ...]


# The md5 sums of IDX_FILES are those of the decompressed files, since packagers recompress them.
KNOWN_DATASETS = {
    ("mnist", "official"): KnownDataset(
        60_000,
        10_000,
        (
            "6bbc9ace898e44ae57da46a324031adb",
            "a25bea736e30d166cdddb491f175f624",
            "2646ac647ad5339dbf082846283269ea",
            "27ae3e4e09519cfbb04c329615203637",
        ),
    ),
    ("fashion_mnist", "official"): KnownDataset(
        60_000,
        10_000,
        (
            "f4a8712d7a061bf5bd6d2ca38dc4d50a",
            "9018921c3c673c538a1fc5bad174d6f9",
            "8181f5470baa50b63fa0f6fddb340f0a",
            "15d484375f8d13e6eb1aabb0c3f46965",
        ),
    ),
    ("cifar10", "official"): KnownDataset(50_000, 10_000, ("c58f30108f718f92721af3b95e74349a",)),
    ("mnist", "mlxtend"): KnownDataset(3_600, 1_400, ()),
}


def default_cap(classes: int) -> float:
    """Returns the paper's cap on the cross-entropy (Appendix C.3)."""
    return 12 * math.log(classes)


def name_or_function(*names: str, module: str = "") -> AfterValidator:
    """Accepts one of the names, however it is spelt; `file.py:function`; or a name in `module`."""

    def checked(text: str) -> str:
        name = text.strip().lower().replace("-", "_")
        if module and name.startswith(module) and name[len(module) :].isidentifier():
            return module + text.strip()[len(module) :]
        if name not in names and ".py:" not in text:
            hint = suggest(name, [*names, "file.py:function"])
            if module:
                hint = f"write {', '.join(names)}, file.py:function, or a class as in {module}Adam"
            raise ValueError(f"unknown value {text!r}; {hint}")
        return name if name in names else text

    return AfterValidator(checked)


def _joined(value: Any) -> Any:
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else value


def _name_or_path(*names: str) -> AfterValidator:
    """Spells a known name in one way, and leaves anything else as the path that it is."""
    spellings = {name.replace("_", ""): name for name in names}
    return AfterValidator(
        lambda text: spellings.get("".join(text.lower().split("-")).replace("_", "").strip(), text)
    )


class Source(Settings):
    dataset: Annotated[str, Field(min_length=1), _name_or_path(*TITLES)] = "mnist"
    """`mnist`, `fashion_mnist` or `cifar10`; or your own table, folder of images, .npz file or
    `file.py:function`."""
    source: Annotated[str, Field(min_length=1), _name_or_path(*SOURCES)] = "official"
    """Where a built-in data set comes from: `official`, `mlxtend` (5,000 MNIST images that need no
    download), `subset` (15,000 CIFAR-10 images), or the path of an .npz file that holds it."""
    label: Annotated[str, BeforeValidator(_joined)] | None = None
    """The column of a table that is to be predicted. A regression may list several."""
    ignore: Annotated[ValueSet[str], Field(max_length=10_000)] | None = None
    """Columns of a table that are not to be used as features, as in `[Id, Comment]`."""
    columns: dict[str, Word[Literal["words", "exact_words", "numbers", "dates"]]] = Field(
        default={}
    )
    """How to read some of a table's columns, as in `{Zip: words, Born: dates}`: as `words`,
    `exact_words`, `numbers` or `dates`. `exact_words` keeps letter case, and takes `NA` for a
    word."""
    header: bool = True
    """If false, the table has no header, and its columns are named 1, 2, 3 and so on."""
    classes: Annotated[ValueSet[Annotated[Whole, Field(ge=0)]], Field(min_length=2)] | None = None
    """The labels to keep, as in `[4, 9]`. By default, all are kept."""
    targets: Word[Literal["classes", "numbers", "either", "tokens", "next tokens"]] | None = None
    """`classes` or `numbers`, to say how numeric labels are meant. By default this follows from the
    criterion."""
    repeats: Repeats | None = None
    """What to do if the data has many duplicate examples: `drop` them, or `keep` them because they
    are independent draws."""
    groups: Annotated[str, Field(min_length=1)] | None = None
    """The column or array that says which examples are related, such as a patient's id."""
    text: Annotated[str, Field(min_length=1)] | None = None
    """The column of a table that holds the text for a `backbone`."""
    backbone: Annotated[str, Field(min_length=1)] | None = None
    """A pretrained network, by its folder or its name on the Hugging Face hub, which may end in
    `@revision`. Each image or text is replaced by the features that this network gives it."""
    backbone_pixels: Annotated[Whole, Field(ge=16, le=1024)] | None = None
    """The side length to which images are resized for the backbone. By default, that of its
    processor."""

    @model_validator(mode="after")
    def _check_backbone(self) -> Self:
        if (self.text or self.backbone_pixels) and not self.backbone:
            raise ValueError("text and backbone_pixels are for a backbone; name one")
        return self

    def declarations(self) -> set[str]:
        return {"repeats"} if self.repeats == "keep" else set()

    def data_name(self) -> str:
        kept = f", classes {' '.join(map(str, self.classes))}" if self.classes else ""
        return self.dataset + kept + (f", features of {self.backbone}" if self.backbone else "")

    def kind_of_targets(self) -> str:
        return self.targets or "classes"


class Architecture(Settings):
    model: Annotated[str, Field(min_length=1), _name_or_path(*WIDTHS)] = "mlp"
    """`mlp`, `linear`, `resnet`, `cnn`, `cifar_cnn`, `bn_cnn`, `strided_cnn` (the last two with
    batch norm), or your own `file.py:function`."""
    width: Annotated[Positive, Field(le=65_536)] = 1.0
    """The number of hidden units: by default 512 in the `mlp` and 128 in a CNN. For `resnet`, it is
    a factor on ResNet-18's channels."""
    depth: Annotated[Positive, Field(le=100)] = 1.0
    """The number of hidden dense layers. For `resnet`, it is a factor on ResNet-18's eight
    blocks."""
    activation: Word[Literal["relu", "gelu", "silu", "softplus", "tanh"]] = "relu"
    """`relu`, `gelu`, `silu`, `softplus` or `tanh`."""
    bias: bool = True
    """Whether the layers have biases."""
    init: Word[Literal["xavier", "he", "torch"]] = "xavier"
    """`xavier`, with standard normal biases in dense layers; `he`, with zero biases; or `torch`,
    which keeps each layer's own default."""
    model_args: Arguments = Field(default={})
    """Keyword arguments for your own model's function."""

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        if "width" not in self.model_fields_set:
            self.__dict__["width"] = float(WIDTHS.get(self.model, 1))
        if self.model == "resnet":
            if self.width > 16 or self.depth < 0.5:
                raise ValueError("a resnet's width and depth are factors: width ≤ 16, depth ≥ 0.5")
        elif self.model in WIDTHS and (self.width % 1 or self.depth % 1):
            raise ValueError(f"width and depth count units and layers of the {self.model}")
        if self.model in WIDTHS and (weights := self.rough_weights()) > MAX_WEIGHTS:
            raise ValueError(
                f"width {self.width:g} and depth {self.depth:g} give the {self.model} about "
                f"{weights:,.0f} weights, and the limit is {MAX_WEIGHTS:,.0f}"
            )
        if self.model == "linear" and (self.width, self.depth) != (1, 1):
            raise ValueError("a linear model has no width or depth; for hidden layers, use mlp")
        if self.model in WIDTHS and self.model_args:
            raise ValueError("model_args are for your own model")
        ignored = self.model_fields_set & {"width", "depth", "activation", "bias", "init"}
        if ":" in self.model and any(name in self.non_defaults() for name in ignored):
            raise ValueError(f"your own model takes {', '.join(sorted(ignored))} in model_args")
        return self

    def rough_weights(self) -> float:
        """Estimates the number of weights in a built-in model, on data like MNIST or CIFAR-10."""
        if self.model == "resnet":
            return 11.2e6 * self.width**2 * self.depth
        return 800 * self.width + (self.depth - 1) * self.width**2


class Problem(Source, Architecture):
    seed: Seed = 0
    """Overrides the study's seed."""
    heldout_size: Annotated[Count, Field(ge=6)] | None = None
    """How many examples of the held-out data to use. By default, all."""
    normalise: bool = True
    """Whether pixels are centred and scaled. If false, they are only divided by 255."""
    label_noise: Fraction = 0.0
    """The probability that a label is replaced by a uniformly random one, in the held-out data
    too."""
    threads: Annotated[Count, Field(le=256)] = 1
    """The CPU threads of each job. Changing it changes the rounding, so the models train again."""
    depends_on: Paths = ()
    """As the study's `depends_on`, but only for this model, criterion, optimiser, schedule and
    trackers."""

    def declarations(self) -> set[str]:
        return {"depends_on", *super().declarations()}

    @model_validator(mode="after")
    def _check_known_sizes(self) -> Self:
        if known := KNOWN_DATASETS.get((self.dataset, self.source)):
            self.check_sizes(known.train_size, known.heldout_size)
        return self

    def check_sizes(self, train: int, held_out: int) -> None:
        """Raises a ValueError if the data has too few examples."""
        if held_out < (wanted := self.heldout_size or 6):
            raise ValueError(f"heldout_size: needs {wanted} examples, but the data has {held_out}")

    def coordinates(self) -> dict[str, Any]:
        """Flattens the settings into the columns of a table."""
        columns = self.model_dump(mode="json")
        columns["columns"] = ", ".join(f"{k}: {v}" for k, v in self.columns.items()) or None
        for group in [name for name in columns if name.endswith("_args")]:
            columns |= {f"{group}.{name}": value for name, value in columns.pop(group).items()}
        return columns
