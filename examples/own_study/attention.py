from torch import Tensor, nn


class Classifier(nn.Module):
    def __init__(self, classes: int, size: int, heads: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(6, size)
        self.encode = nn.TransformerEncoderLayer(size, heads, size, 0, "gelu", batch_first=True)
        self.head = nn.Linear(size, classes)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.encode(self.embed(tokens)).mean(1))


def build(shape: tuple[int, ...], classes: int, size: int, heads: int) -> nn.Module:
    return Classifier(classes, size, heads)
