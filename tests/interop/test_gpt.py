"""The gpt example's model and tokenizer against transformers'."""

import random
import re
import zlib
from pathlib import Path

import torch
from models import MODELS, ModelTest, as_tensor
from safetensors import safe_open
from safetensors.torch import save_file
from transformers import AutoTokenizer, GPT2LMHeadModel, logging

logging.disable_progress_bar()

PUBLISHED = MODELS / "distilgpt2"
PROMPT = "The lighthouse keeper climbed the stairs at dusk, and he saw"


class GptTest(ModelTest):
    def check_model(self, folder: Path, prompt: str) -> None:
        theirs = GPT2LMHeadModel.from_pretrained(folder).eval()
        row = torch.tensor(AutoTokenizer.from_pretrained(folder).encode(prompt))
        ids = torch.stack([row, row.flip(0)])
        ours = self.run_model("gpt", folder, {"ids": ids})
        result = theirs(ids, labels=ids)
        result.loss.backward()
        self.check_against(
            folder.name, ours, result.logits, dict(theirs.transformer.named_parameters()), 1e-3
        )
        greedy = theirs.generate(ids[:1], max_new_tokens=50, do_sample=False)[0, len(row) :]
        self.assertEqual(len(greedy), 50)
        self.assertEqual(ours["continuation"].tolist(), greedy.tolist())

    def check_tokens(self, folder: Path, texts: list[str]) -> None:
        theirs = AutoTokenizer.from_pretrained(folder)
        ours = self.run_model(
            "tokenize", folder, {str(i): as_tensor(t) for i, t in enumerate(texts)}
        )
        for i, text in enumerate(texts):
            self.assertEqual(ours[str(i)].tolist(), theirs.encode(text), repr(text[:80]))

    def test_published_model(self) -> None:
        self.check_model(PUBLISHED, PROMPT)

    def test_published_tokenizer(self) -> None:
        pieces = [
            *" \t\n\r\x0b\x1c\x85\xa0\u2003\u2028\u200b\u3000'!.,-_0942½٣aZéßЖ語ก\u0301😀\x00\xad",
            *("  ", "'s", "'ll", "'T", "the", " of", "<|endoftext|>", "<|end", "\n\n", "👩‍🔬"),
        ]
        draw = random.Random(0)
        texts = ["".join(draw.choices(pieces, k=draw.randrange(30))) for _ in range(2000)]
        manual = Path(__file__).parents[2] / "docs/operations.md"
        self.check_tokens(PUBLISHED, [*texts, manual.read_text(), "ab" * 50_000, " " * 999 + "x"])

    def test_a_model_of_characters_opens_in_transformers(self) -> None:
        text = "Ein Bär, 二匹の猫 and a 🦊 walk on.\n"
        (self.folder / "text").write_text(text * 100)
        sizes = ("--width", "32", "--layers", "2", "--steps", "150")
        self.example("gpt", "--text", "text", *sizes, "--save", "saved")
        saved = self.folder / "saved"
        self.assertEqual(len(AutoTokenizer.from_pretrained(saved).encode(text)), len(text))
        self.check_tokens(saved, [text, "unseen: Ω"])
        self.check_model(saved, text)

    def test_fine_tuning_teaches_a_sentence(self) -> None:
        (self.folder / "text").write_text("The harbour's password is marmalade.\n" * 100)
        training = ("--text", "text", "--steps", "20", "--context", "24", "--save", "tuned")
        printed = self.example("gpt", "--model", PUBLISHED, *training, "--tokens", "0")
        before, after = map(float, re.findall(r"loss \w+ training: ([\d.]+)", printed))
        self.assertLess(after, before / 4)
        greedy = ("--prompt", "The harbour's password is", "--temperature", "0", "--tokens", "5")
        self.assertNotIn("marmalade", self.example("gpt", "--model", PUBLISHED, *greedy))
        self.assertIn("marmalade", self.example("gpt", "--model", "tuned", *greedy))

    def test_an_older_checkpoint_resumes(self) -> None:
        (self.folder / "text").write_text("The tide comes in, and the tide goes out.\n" * 20)
        first = self.example("gpt", "--text", "text", "--width", "16", "--steps", "3")
        path = self.folder / "gpt.checkpoint"
        newer = {"recipe.mixed", "recipe.examples", "recipe.lora"}
        with safe_open(path, "pt") as file:
            keys, metadata = set(file.keys()), file.metadata()
            state = {key: file.get_tensor(key).clone() for key in keys - newer}
        self.assertLess(newer, keys)
        checksum = 0
        for key in sorted(k for k in state if k.startswith("recipe.")):
            value = state[key]
            dtype = {torch.uint8: "U8", torch.int64: "I64", torch.float64: "F64"}[value.dtype]
            header = key + dtype + "".join(f",{extent}" for extent in value.shape)
            checksum = zlib.crc32(header.encode() + value.numpy().tobytes(), checksum)
        save_file(state, path, metadata | {"ember.part.recipe": f"{checksum:08x}"})
        fingerprint = re.findall("fingerprint.*", first)[0]
        self.assertIn(fingerprint, self.example("gpt", "--resume"))
