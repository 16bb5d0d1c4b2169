"""Each kind of model that transformers and peft train gives their loss, however it is padded."""

import peft
import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn
from torch.utils.data import DataLoader

from genbounds import InputError, assess, certificates, hessian_trace

V, L = 40, 10
COMMON = {"vocab_size": V, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, **COMMON}
SMALL |= {"intermediate_size": 8, "initializer_range": 0.5}
GPT2 = {"n_embd": 8, "n_layer": 1, "n_head": 2, "initializer_range": 0.5, **COMMON}
T5 = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2, **COMMON}
BART = {"d_model": 8, "init_std": 0.5, **COMMON}
BART |= {
    f"{s}_{k}": 2 for s in ("encoder", "decoder") for k in ("layers", "attention_heads", "ffn_dim")
}
TIED = {"target_modules": ["c_attn"], "fan_in_fan_out": True}


def gpt2():
    return hf.GPT2LMHeadModel(hf.GPT2Config(**GPT2))


def t5():
    return hf.T5ForConditionalGeneration(hf.T5Config(**T5, decoder_start_token_id=0))


def bert(kind="SequenceClassification", **options):
    return getattr(hf, f"BertFor{kind}")(hf.BertConfig(**SMALL, **options))


def adapted(base, adapter, task="CAUSAL_LM", **options):
    return lambda: peft.get_peft_model(base(), getattr(peft, adapter)(task_type=task, **options))


VIRTUAL = {"num_virtual_tokens": 3}
KINDS = {
    "GPT-2": (gpt2, "next"),
    "Llama": (lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**SMALL)), "next"),
    "Mixtral": (
        lambda: hf.MixtralForCausalLM(hf.MixtralConfig(**SMALL, num_key_value_heads=2)),
        "next",
    ),
    "Mamba": (lambda: hf.MambaForCausalLM(hf.MambaConfig(**SMALL, state_size=2)), "next"),
    "T5": (t5, "translation"),
    "BART": (lambda: hf.BartForConditionalGeneration(hf.BartConfig(**BART)), "translation"),
    "masked": (lambda: bert("MaskedLM"), "tags"),
    "tags": (lambda: bert("TokenClassification", num_labels=V), "tags"),
    "BERT's classes": (bert, "classes"),
    "GPT-2's classes": (lambda: hf.GPT2ForSequenceClassification(hf.GPT2Config(**GPT2)), "classes"),
    "LoRA": (adapted(gpt2, "LoraConfig", init_lora_weights=False, **TIED), "next"),
    "DoRA": (adapted(gpt2, "LoraConfig", use_dora=True, **TIED), "next"),
    "IA3": (adapted(gpt2, "IA3Config", feedforward_modules=[], **TIED), "next"),
    "prompt tuning": (adapted(gpt2, "PromptTuningConfig", **VIRTUAL), "next"),
    "p-tuning": (adapted(gpt2, "PromptEncoderConfig", encoder_hidden_size=4, **VIRTUAL), "next"),
    "prefix tuning": (adapted(gpt2, "PrefixTuningConfig", **VIRTUAL), "next"),
    "T5's prompts": (adapted(t5, "PromptTuningConfig", "SEQ_2_SEQ_LM", **VIRTUAL), "translation"),
    "BERT's prompts": (adapted(bert, "PromptTuningConfig", "SEQ_CLS", **VIRTUAL), "classes"),
}
CRITERIA = {"next": "next_token", "classes": "cross_entropy"}


def texts(task, count=12):
    """Unpadded examples, each as a batch of one."""
    made = []
    for size in torch.randint(4, L + 1, (count,)).tolist():
        ids = torch.randint(3, V, (1, size))
        shape = {"classes": (1,), "translation": (1, L + 4 - size)}.get(task, ids.shape)
        labels = (
            ids
            if task == "next"
            else torch.randint(*((0, 2) if task == "classes" else (3, V)), shape)
        )
        made.append({"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": labels})
    return made


def padded(examples, task, side, length=L):
    def of(name, value):
        if value.ndim == 1:
            return value
        is_target = name == "labels" and task == "translation"
        gap = (L if is_target else length) - value.shape[1]
        ends = (gap, 0) if side == "left" and not is_target else (0, gap)
        return F.pad(value, ends, value=-100 if name == "labels" else 0)

    return {name: torch.cat([of(name, one[name]) for one in examples]) for name in examples[0]}


def by_batch(examples, task, side):
    def collated(rows):
        return padded(rows, task, side, max(one["input_ids"].shape[1] for one in rows))

    return DataLoader(examples, 3, collate_fn=collated)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", KINDS)
def test_the_loss_is_that_of_transformers_on_each_example_alone(name):
    build, task = KINDS[name]
    model = build().eval().requires_grad_(False)
    train, test = texts(task), texts(task)
    expected = sum(model(**one).loss.item() for one in test) / len(test)
    options = {"criterion": CRITERIA.get(task, "per_token"), "loss_cap": 999}
    for form, side in [(padded, "right"), (padded, "left"), (by_batch, "left")]:
        table = assess(model, form(train, task, side), form(test, task, side), **options)
        assert table.set_index("quantity").value["test_loss"] == pytest.approx(expected, rel=1e-4)


class Mixer(nn.Module):
    def __init__(self, reach):
        super().__init__()
        self.table, self.reach = nn.Embedding(V, V), reach

    def forward(self, input_ids, attention_mask=None):
        return self.table(input_ids) + self.table(input_ids).roll(-self.reach, 1) * self.reach


def with_labels(change, task="next"):
    batch = padded(texts(task), task, "right")
    return batch | {"labels": change(batch)}


def without_prompt(batch):
    return batch["input_ids"].index_fill(1, torch.tensor([0, 1]), -100)


def shifted(batch):
    return F.pad(batch["labels"][:, 1:], (0, 1), value=-100)


ROUTED = {"output_router_logits": True, "router_aux_loss_coef": 1.0, "num_key_value_heads": 2}
REFUSED = [
    (gpt2, lambda: with_labels(without_prompt), "next_token", "count the padding"),
    (gpt2, lambda: {"input_ids": with_labels(shifted)["input_ids"]}, "next_token", "token 0"),
    (
        t5,
        lambda: with_labels(lambda b: b["labels"].clamp(min=0), "translation"),
        "per_token",
        "token 0",
    ),
    (gpt2, lambda: with_labels(shifted), "next_token", "already the next tokens"),
    (gpt2, lambda: with_labels(lambda b: b["labels"]), "per_token", "the very token"),
    (t5, lambda: padded(texts("translation"), "translation", "right"), "next_token", "per_token"),
    (lambda: Mixer(1), lambda: with_labels(lambda b: b["labels"]), "next_token", "sees the token"),
    (lambda: Mixer(1), lambda: with_labels(shifted), "per_token", "sees the token"),
    (
        lambda: bert("MaskedLM"),
        lambda: with_labels(lambda b: b["labels"]),
        "next_token",
        "sees the",
    ),
    (
        lambda: hf.MixtralForCausalLM(hf.MixtralConfig(**SMALL, **ROUTED)),
        lambda: with_labels(lambda b: b["labels"]),
        "next_token",
        "a router's loss",
    ),
    (
        lambda: bert(num_labels=1, problem_type="regression"),
        lambda: padded(texts("classes"), "classes", "right"),
        "cross_entropy",
        "trained for regression",
    ),
    (
        lambda: bert("QuestionAnswering"),
        lambda: {"input_ids": torch.ones(4, 5).long(), "start_positions": torch.ones(4).long()},
        "cross_entropy",
        "question answering",
    ),
]


@pytest.mark.parametrize(("build", "data", "criterion", "message"), REFUSED)
def test_a_loss_that_would_be_wrong_is_refused_for_its_cause(build, data, criterion, message):
    with pytest.raises(InputError, match=message):
        assess(build(), data(), data(), criterion=criterion, repeats="keep")


def test_labels_that_are_shifted_by_hand_give_the_same_certificate():
    model, batch = gpt2(), with_labels(lambda batch: batch["labels"])
    ours = certificates.hold_out(model, batch, delta=0.05, criterion="next_token")
    batch["labels"] = shifted(batch)
    theirs = certificates.hold_out(model, batch, delta=0.05, criterion="per_token")
    assert ours.counts == pytest.approx(theirs.counts)


def test_assess_weighs_a_documents_windows_by_their_tokens():
    model, sets = Mixer(0).requires_grad_(False), [texts("next", 24) for _ in range(2)]
    sums = torch.zeros(2, 8)
    for i, one in enumerate(sets[1]):
        ids = one["input_ids"][0]
        each = F.cross_entropy(model(ids[None])[0, :-1], ids[1:], reduction="none")
        sums[:, i // 3] += torch.tensor([each.sum(), len(each)])
    groups = torch.arange(48).view(2, 24) // 3
    sets = [padded(one, "next", "right") for one in sets]
    table = assess(model, *sets, criterion="next_token", groups=tuple(groups))
    expected = (sums[0] / sums[1]).mean().item()
    assert table.set_index("quantity").value["test_loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_a_quantised_model_is_certified_on_unpadded_examples_and_says_so():
    model = torch.ao.quantization.quantize_dynamic(bert().eval(), {nn.Linear})
    examples = texts("classes", 150)
    errors = sum(int(model(one["input_ids"]).logits.argmax() != one["labels"]) for one in examples)
    for form in (padded, by_batch):
        found = certificates.hold_out(model, form(examples, "classes", "left"), delta=0.05)
        assert found.counts["errors"] == errors and "one unpadded example at a time" in str(found)


def test_a_pipeline_takes_texts_with_numbers_or_names_for_labels(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghij"]
    tokenizer = hf.BertTokenizer({word: i for i, word in enumerate(words)})
    model = bert(id2label={0: "BAD", 1: "GOOD"}).eval()
    pipeline = hf.pipeline("text-classification", model, tokenizer=tokenizer, device="cpu")
    sentences = [" ".join(words[i] for i in torch.randint(5, 15, (5 + n % 7,))) for n in range(80)]
    numbers = torch.randint(2, (80,)).tolist()
    names = [["bad", "good"][number] for number in numbers]
    wrong = [
        one["label"].lower() != name for one, name in zip(pipeline(sentences), names, strict=True)
    ]
    for given, labels in [(pipeline, numbers), (pipeline, names), ((model, tokenizer), numbers)]:
        found = certificates.hold_out(given, (sentences, labels), delta=0.05)
        assert found.counts["errors"] == sum(wrong)
    found.save(tmp_path / "text.cert")
    assert (
        certificates.verify(tmp_path / "text.cert", pipeline, (sentences, names)).value
        == found.value
    )
    model.requires_grad_(False)
    table = assess(pipeline, (sentences[:40], names[:40]), (sentences[40:], names[40:]))
    assert table.set_index("quantity").value["test_error"] == sum(wrong[40:]) / 40
    with pytest.raises(InputError, match="none of the model's classes, BAD, GOOD"):
        certificates.hold_out(pipeline, (sentences, ["fine"] * 80), delta=0.05)
    with pytest.raises(InputError, match="a Hugging Face pipeline"):
        certificates.hold_out(model, (sentences, numbers), delta=0.05)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["BERT's classes", "LoRA"])
def test_a_model_is_taken_as_the_trainer_left_it(name, tmp_path):
    build, task = KINDS[name]
    model, batch = build(), padded(texts(task), task, "right")
    options = {"use_cpu": True, "bf16": True, "gradient_checkpointing": True, "max_steps": 2}
    arguments = hf.TrainingArguments(str(tmp_path), save_strategy="no", **options)
    rows = [{key: value[i] for key, value in batch.items()} for i in range(12)]
    hf.Trainer(model, arguments, train_dataset=rows).train()
    plain = build()
    plain.load_state_dict(model.state_dict())
    options = {"criterion": CRITERIA[task], "max_probes": 4}
    ours, theirs = (hessian_trace(one, batch, **options).value for one in (model, plain))
    assert ours == pytest.approx(theirs, rel=1e-4)
