"""A head on a frozen backbone, which is a tiny random model in a folder."""

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
import transformers

from genbounds import InputError, cli
from genbounds.engine.stages.opening import open_pool
from lab import compute, tiny_data

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "very", "not", "007"]
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def study(**base):
    base = {"backbone": "backbone", "model": "linear", "epochs": 2, **base}
    entry = {"base": base, "methods": ["hold_out", "compression"], "compression": {"epochs": 2}}
    return {"preset": "custom", "certificates": {"head": entry}}


def of_images(lab):
    config = transformers.Dinov2Config(**SMALL, image_size=16, patch_size=8)
    model = transformers.Dinov2Model(config).eval()
    model.save_pretrained(lab.folder / "backbone")
    processor = transformers.ViTImageProcessor(image_mean=[0.4] * 3, image_std=[0.2] * 3)
    processor.save_pretrained(lab.folder / "backbone")
    return model


def features_job(plan):
    (job,) = [job for job in plan.graph.jobs.values() if job.rule == "features"]
    return job


def test_images_pass_once_through_the_backbone_and_the_certificates_verify(
    lab, monkeypatch, capsys
):
    model = of_images(lab)
    plan = lab.write(study(dataset="tiny.npz", backbone_pixels=16)).plan()
    compute(*plan.graph.jobs.values(), plan.reports["certificates"])
    images = torch.from_numpy(tiny_data()["x_train"])[:, None].expand(-1, 3, -1, -1) / 255
    images = F.interpolate(images, 16, mode="bicubic", antialias=True).clamp(0, 1)
    expected = F.layer_norm(model((images - 0.4) / 0.2).pooler_output, [16]).detach()
    assert open_pool(features_job(plan).path).x_train == pytest.approx(expected.numpy(), abs=1e-4)
    table = lab.table("certificates/certificates.csv")
    assert table.share_of_data.tolist() == [1, 1]
    assert table.assumptions.str.contains("the backbone backbone was not trained").all()

    monkeypatch.chdir(lab.folder)
    cli.main(["verify", *(str(lab.results / file) for file in table.file)])
    assert capsys.readouterr().out.count("those in the file") == 2
    assert features_job(
        lab.write(study(dataset="tiny.npz", backbone_pixels=16, lr=1)).plan()
    ).path.exists()
    of_images(lab)
    assert not features_job(lab.plan()).path.exists()


@pytest.mark.slow
def test_a_new_revision_on_the_hub_computes_the_features_again(lab):
    repository = lab.folder / "hub" / "models--someone--tiny"
    lab.environment |= {"HF_HUB_CACHE": str(repository.parent), "HF_HUB_OFFLINE": "1"}

    def publish(commit):
        of_images(lab)
        (repository / "snapshots").mkdir(parents=True, exist_ok=True)
        (lab.folder / "backbone").rename(repository / "snapshots" / commit)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / "main").write_text(commit)

    publish("a" * 40)
    lab.write(study(dataset="tiny.npz", backbone="someone/tiny", backbone_pixels=16))
    lab.run("certificates")
    assert lab.pending("certificates") == {}
    publish("b" * 40)
    planned = lab.genbounds("run", "certificates", "--dry-run")
    assert "the revision of someone/tiny has changed" in planned


def test_each_text_has_the_features_that_it_has_alone(lab):
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(WORDS), **SMALL)).eval()
    model.save_pretrained(lab.folder / "backbone")
    (lab.folder / "backbone" / "vocab.txt").write_text("\n".join(WORDS))
    tokenizer = transformers.AutoTokenizer.from_pretrained(lab.folder / "backbone")
    rng = np.random.default_rng(0)
    texts = sorted({" ".join(rng.choice(WORDS[5:], rng.integers(1, 7))) for _ in range(60)})
    labels = ["yes" if "good" in text else "no" for text in texts]
    table = pd.DataFrame({"id": range(len(texts)), "Review": texts, "liked": labels})
    table.to_csv(lab.folder / "reviews.csv", sep=";", index=False)
    job = features_job(lab.write(study(dataset="reviews.csv", text="review", label="liked")).plan())
    compute(job)
    pool = open_pool(job.path)
    alone = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state for text in texts]
    expected = F.layer_norm(torch.cat([one.mean(1) for one in alone]), [16]).detach()
    distances, rows = torch.cdist(
        torch.tensor(np.vstack([pool.x_train, pool.x_test])).double(), expected.double()
    ).min(1)
    assert distances.max() < 1e-4 and sorted(rows.tolist()) == list(range(len(texts)))
    assert [labels[row] == "yes" for row in rows] == [*pool.y_train, *pool.y_test]


@pytest.mark.parametrize(
    ("base", "message"),
    [
        ({"backbone": None, "text": "words"}, "are for a backbone"),
        ({"text": "words"}, "text: names a column of a table"),
        ({"backbone": "./absent"}, "cannot load ./absent"),
        ({"dataset": "numbers.npz"}, "takes grey or colour images"),
        ({"model": "mine.py:build"}, "load the backbone in a model function"),
    ],
)
def test_mistakes_are_named(lab, base, message):
    np.savez(lab.folder / "numbers.npz", x=np.random.default_rng(0).random((40, 3)), y=[0, 1] * 20)
    (lab.folder / "mine.py").write_text("def build(shape, classes): ...")
    with pytest.raises(InputError, match=message):
        compute(features_job(lab.write(study(**{"dataset": "tiny.npz"} | base)).plan()))
