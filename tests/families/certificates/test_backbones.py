"""A head on a frozen backbone, which is a tiny random model in a folder."""

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file, save_file

from genbounds import InputError, cli
from genbounds.core.data.backbones import with_features
from genbounds.core.data.pool import Pool
from genbounds.core.settings.problem import Source
from genbounds.engine.stages.load_artifacts import load_pool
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
    assert load_pool(features_job(plan).path).x_train == pytest.approx(expected.numpy(), abs=1e-4)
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
    pool = load_pool(job.path)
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


def features_of(folder, images, **settings):
    pool = Pool(images, np.zeros(len(images), int), images, np.zeros(len(images), int))
    source = Source(backbone=str(folder), **settings)
    return with_features(pool, source, str(folder), torch.device("cpu")).x_train


VIT = {**SMALL, "image_size": 16, "patch_size": 8}
SIZE = {"size": {"height": 16, "width": 16}}
CROP = {"size": {"shortest_edge": 16}, "crop_size": SIZE["size"]}
PUBLISHED = {
    "unnormalised": ("ViT", VIT, "ViT", SIZE | {"do_normalize": False}),
    "normalised twice": ("ViT", VIT, "EfficientNet", SIZE | {"include_top": True}),
    "masking at random": ("ViTMAE", VIT, "ViT", SIZE),
    "CLIP": ("CLIP", {"vision_config": VIT, "text_config": SMALL}, "CLIP", CROP),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_backbone_gets_its_own_processors_pixels_and_sees_all_of_them(tmp_path, name):
    kind, config, of_pixels, options = PUBLISHED[name]
    config = getattr(transformers, f"{kind}Config")(**config)
    model = getattr(transformers, f"{kind}Model")(config).eval()
    processor = getattr(transformers, f"{of_pixels}ImageProcessor")(**options)
    for part in (model, processor):
        part.save_pretrained(tmp_path)
    images = torch.randint(256, (5, 3, 16, 16), dtype=torch.uint8)
    model.config.mask_ratio = 0.0
    pixels = processor(list(images), return_tensors="pt")["pixel_values"]
    states = getattr(model, "vision_model", model)(pixels).last_hidden_state[:, 0].detach()
    assert features_of(tmp_path, images.numpy()) == pytest.approx(
        F.layer_norm(states, [16]).numpy(), abs=1e-3
    )


def test_a_backbone_whose_weights_did_not_load_is_refused(lab):
    of_images(lab)
    path = lab.folder / "backbone" / "model.safetensors"
    save_file({f"teacher.{k}": v for k, v in load_file(path).items()}, path, {"format": "pt"})
    with pytest.raises(InputError, match="its features would be random"):
        features_of(path.parent, np.zeros((2, 3, 16, 16), np.uint8), backbone_pixels=16)
