"""The search example and its encoders against transformers."""

import csv
import io
import json
import random
import re
import signal
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import torch
from bridge import BUILD
from models import MODELS, ModelTest, report
from safetensors.torch import load_file, save_file
from tokenizers import ByteLevelBPETokenizer
from torch.nn.functional import cross_entropy, normalize
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForMaskedLM,
    AutoTokenizer,
    BertTokenizer,
    MPNetTokenizer,
    RobertaTokenizer,
    logging,
)

logging.disable_progress_bar()
logging.set_verbosity_error()

PUBLISHED = MODELS / "all-MiniLM-L6-v2"
WORDS = [first + second for first in "bdfgk" for second in ("a", "e", "i", "o", "u", "an", "en")]
TEXTS = [
    "The lighthouse keeper climbed the stairs at dusk.",
    "Café au lait, s'il vous plaît",
    "Knead the dough, and let it rise overnight.",
    "東京は日本の首都です。Москва — столица России. 🦊",
    '=1+1 "is two [SEP]',
    "Interest rates rose again in March.",
    "ok",
]


def sentences(lengths: list[int]) -> list[str]:
    draw = random.Random(0)
    return [" ".join(draw.choices(WORDS, k=length)) for length in lengths]


def their_vectors(
    folder: Path,
    texts: list[str],
    length: int,
    modes: tuple[str, ...] = ("mean",),
    model: Any = None,
) -> Any:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(texts, padding=True, truncation=True, max_length=length, return_tensors="pt")
    tokens = (model or AutoModel.from_pretrained(folder))(**batch).last_hidden_state
    mask = batch["attention_mask"].unsqueeze(2)
    pooled = {
        "cls": tokens[:, 0],
        "max": tokens.masked_fill(mask == 0, -torch.inf).amax(1),
        "mean": (tokens * mask).sum(1) / mask.sum(1),
        "mean_sqrt_len_tokens": (tokens * mask).sum(1) / mask.sum(1).sqrt(),
    }
    return torch.cat([pooled[mode] for mode in modes], 1)


class SearchTest(ModelTest):
    def write(self, name: str, contents: str | list[Any] | dict[str, Any]) -> None:
        (self.folder / name).parent.mkdir(exist_ok=True)
        text = contents if isinstance(contents, str) else json.dumps(contents)
        (self.folder / name).write_text(text)

    def tiny(self, family: str = "bert", *, head: bool = False, dropout: float = 0) -> Path:
        """A random model, whose weights are large enough for each to matter."""
        if family == "roberta":
            learner = ByteLevelBPETokenizer()
            special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
            learner.train_from_iterator(
                sentences([999]), show_progress=False, special_tokens=special
            )
            learnt = json.loads(learner.to_str())["model"]
            merges = [tuple(merge) for merge in learnt["merges"]]
            tokenizer: Any = RobertaTokenizer(vocab=learnt["vocab"], merges=merges)
        else:
            special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
            if family == "mpnet":
                special = ["<s>", "<pad>", "</s>", "[UNK]", "<mask>"]
            kind = MPNetTokenizer if family == "mpnet" else BertTokenizer
            tokenizer = kind(vocab={word: i for i, word in enumerate(special + WORDS)})
        config = AutoConfig.for_model(
            family, vocab_size=len(tokenizer), max_position_embeddings=150
        )
        config.hidden_size, config.num_hidden_layers, config.num_attention_heads = 16, 2, 4
        config.intermediate_size = config.hidden_dim = 24
        for name in config.to_dict():
            if "dropout" in name:
                setattr(config, name, dropout)
        torch.manual_seed(0)
        model = (AutoModelForMaskedLM if head else AutoModel).from_config(config)
        for parameter in model.parameters():
            parameter.data += 0.2 * torch.randn_like(parameter)
        model.save_pretrained(self.folder / family)
        tokenizer.save_pretrained(self.folder / family)
        return self.folder / family

    def add_modules(self, pooling: dict[str, Any], *more: str) -> None:
        modules = [
            {"path": f"{i}_{name}" if i else "", "type": f"sentence_transformers.models.{name}"}
            for i, name in enumerate(["Transformer", "Pooling", *more])
        ]
        self.write("bert/modules.json", modules)
        self.write("bert/1_Pooling/config.json", pooling)

    def search(self, *arguments: str | Path, status: int = 0) -> str:
        return self.example("search", *arguments, status=status)

    def our_vectors(self, model: str | Path, texts: list[str], *options: str) -> Any:
        self.write("texts.jsonl", "\n".join(json.dumps({"text": text}) for text in texts))
        self.printed = self.search(
            "--model", model, "--texts", "texts.jsonl", "--embeddings", "out.npy", *options
        )
        return torch.from_numpy(np.load(self.folder / "out.npy"))

    def found(self, *arguments: str | Path, typed: str = "") -> list[list[str]]:
        command = [BUILD / "examples/search", *arguments]
        done = subprocess.run(
            command, check=True, capture_output=True, text=True, cwd=self.folder, input=typed
        )
        return list(csv.reader(io.StringIO(done.stdout), delimiter="\t", strict=True))

    def assert_near(self, ours: Any, theirs: Any, tolerance: float = 1e-5) -> None:
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)

    def write_pairs(self, queries: list[str], texts: list[str]) -> None:
        rows = (f"{query},{text}\n" for query, text in zip(queries, texts, strict=True))
        self.write("pairs.csv", "query,text\n" + "".join(rows))

    def test_published_model(self) -> None:
        texts = [*TEXTS, "", "A long story goes on and on. " * 50]
        theirs = normalize(their_vectors(PUBLISHED, texts, 256))
        ours = self.our_vectors(PUBLISHED, texts)
        report(f"{PUBLISHED.name}: vectors {(ours - theirs).abs().max().item():.1e}")
        self.assert_near(ours, theirs)
        self.assertIn("only the first 256 tokens of 1, first on line 9", self.printed)
        self.assert_near(
            self.our_vectors(PUBLISHED, TEXTS, "--dtype", "bfloat16"), theirs[:7], 1e-2
        )

        self.write("notes.txt", "\r\n\r\n".join(TEXTS))
        notes = ("--model", str(PUBLISHED), "--texts", "notes.txt")
        rows = self.found(*notes, "--query", "how to bake bread", "--top", "99")
        self.assertEqual((len(rows), rows[0][1:]), (len(TEXTS), ["5", TEXTS[2]]))
        query = normalize(their_vectors(PUBLISHED, ["how to bake bread"], 256))[0]
        for score, line, _ in rows:
            self.assertAlmostEqual(
                float(score), (theirs[int(line) // 2] @ query).item(), delta=1e-4
            )
        self.assertIn("'" + TEXTS[4], [text for *_, text in rows])

    def test_each_family_with_and_without_a_head(self) -> None:
        # More than one batch of equal lengths, padded ones, and one that is cut.
        texts = [*sentences([1, 200, 9, 30, 25, 70, 10] + [100] * 25), "ba <pad> [PAD] be"]
        for family in ("bert", "distilbert", "roberta", "mpnet"):
            for head in (False, True):
                with self.subTest(family=family, head=head):
                    folder = self.tiny(family, head=head, dropout=0.1)
                    length = 148 if family in ("roberta", "mpnet") else 150
                    theirs = their_vectors(folder, texts, length)
                    self.assert_near(self.our_vectors(folder, texts), theirs)
                    self.assertIn("has no modules.json", self.printed)

    def test_weights_with_the_names_of_tensorflow(self) -> None:
        folder, texts = self.tiny(), sentences([3, 4])
        theirs = their_vectors(folder, texts, 150)
        weights = {
            key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): value
            for key, value in load_file(folder / "model.safetensors").items()
        }
        save_file(weights, folder / "model.safetensors")
        self.assert_near(self.our_vectors(folder, texts), theirs)

    def test_pooling_prompts_and_lengths_are_the_folders_and_are_saved(self) -> None:
        folder, texts = self.tiny(), sentences([6, 7, 1, 20])
        self.write("bert/sentence_bert_config.json", {"max_seq_length": 10})
        self.write("bert/config_sentence_transformers.json", {"prompts": {"passage": "ka "}})
        self.write_pairs(texts, texts)
        cases: list[tuple[dict[str, Any], tuple[str, ...]]] = [
            ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, ("cls",)),
            ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}, ("max", "mean")),
            ({"pooling_mode": "mean_sqrt_len_tokens"}, ("mean_sqrt_len_tokens",)),
            ({"pooling_mode": ["mean", "cls"]}, ("mean", "cls")),
        ]
        for pooling, modes in cases:
            with self.subTest(modes=modes):
                self.add_modules(pooling, *(["Normalize"] if len(modes) == 2 else []))
                self.search("--model", folder, "--pairs", "pairs.csv", "--save", "tuned", "--force")
                for model in (folder, self.folder / "tuned"):
                    theirs = their_vectors(model, ["ka " + text for text in texts], 10, modes)
                    theirs = normalize(theirs) if len(modes) == 2 else theirs
                    self.assert_near(self.our_vectors(model, texts), theirs)
        theirs = normalize(their_vectors(folder, ["fo " + t for t in texts], 5, ("mean", "cls")))
        given = ("--text-prompt", "fo ", "--max-length", "5")
        self.assert_near(self.our_vectors(folder, texts, *given), theirs)

    def test_the_default_prompt_serves_a_model_without_prompts_for_the_roles(self) -> None:
        folder, texts = self.tiny(), sentences([3, 4])
        self.add_modules({})
        name = "bert/config_sentence_transformers.json"
        for query, prompt in (("", "ka "), ("ku ", "")):
            prompts = {"query": query, "document": "", "topic": "ka "}
            self.write(name, {"prompts": prompts, "default_prompt_name": "topic"})
            theirs = their_vectors(folder, [prompt + text for text in texts], 150)
            self.assert_near(self.our_vectors(folder, texts), theirs)
            asked = ("--model", "bert", "--texts", "texts.jsonl", "--query", texts[0])
            self.assertEqual(self.found(*asked)[0][0] == "1.0000", not query)
        self.write(name, {"default_prompt_name": "topic"})
        self.assertIn("which prompts lacks", self.search(*asked, status=1))

    def test_a_typed_line_that_is_not_utf8_is_passed_over(self) -> None:
        self.write("texts.txt", "ba\nbe\n")
        self.tiny()
        command = [str(BUILD / "examples/search"), "--model", "bert", "--texts", "texts.txt"]
        done = subprocess.run(
            command, check=True, capture_output=True, cwd=self.folder, input=b"caf\xe9\nbe\n"
        )
        self.assertIn(b"line 1 is not UTF-8", done.stderr)
        self.assertTrue(done.stdout.startswith(b"\n1.0000\t2\tbe\n"), done.stdout)

    def test_weights_that_are_no_floats_or_have_no_place_are_refused(self) -> None:
        path = self.tiny() / "model.safetensors"
        weights = {key: value.clone() for key, value in load_file(path).items()}
        self.write("texts.txt", "ba\n")
        asked = ("--model", "bert", "--texts", "texts.txt", "--query", "ba")
        layer = "encoder.layer.0.output.dense"
        for key, value in {
            f"{layer}.weight": torch.ones(16, 24, dtype=torch.int8),
            f"{layer}.SCB": torch.ones(16),
            "embeddings.more.weight": torch.ones(16),
        }.items():
            save_file(weights | {key: value}, path)
            self.assertIn(key, self.search(*asked, status=1))
        save_file(weights | {"embeddings.position_ids": torch.arange(150)[None]}, path)
        self.search(*asked)

    def test_queries_are_ranked_by_the_models_own_similarity(self) -> None:
        folder, texts = self.tiny(), sentences([3] * 12)
        queries, texts = texts[:3], texts[3:]
        self.write("texts.csv", "id;Body\n0;\n" + "".join(f"1;{text}\n" for text in texts))
        self.write("queries.txt", "\n".join(queries))
        self.add_modules({})
        a = their_vectors(folder, ["ku " + query for query in queries], 150)
        b = their_vectors(folder, texts, 150)
        command = (
            "--model",
            "bert",
            "--texts",
            "texts.csv",
            "--text-column",
            "body",
            "--top",
            "99",
        )
        for name, scores in {
            "cosine": normalize(a) @ normalize(b).T,
            "dot": a @ b.T,
            "euclidean": -torch.cdist(a, b),
            "manhattan": -torch.cdist(a, b, p=1),
        }.items():
            settings = {"similarity_fn_name": name, "prompts": {"query": "ku "}}
            self.write("bert/config_sentence_transformers.json", settings)
            rows = self.found(*command, "--queries", "queries.txt")
            best, order = scores.sort(descending=True)
            self.assertEqual(
                [[query, line, text] for query, _, line, text in rows],
                [
                    [q, str(i + 3), texts[i]]
                    for n, q in enumerate(queries)
                    for i in order[n].tolist()
                ],
            )
            self.assert_near(torch.tensor([float(row[1]) for row in rows]), best.flatten(), 1e-4)
        typed = self.found(*command, typed="\r\n\n".join(queries))
        self.assertEqual([row[1:] for row in typed if row], [row[2:] for row in rows])

    def test_an_index_spares_known_texts_and_follows_the_model(self) -> None:
        folder, texts, index = self.tiny(), sentences([4] * 7), ("--index", "index")
        theirs = their_vectors(folder, texts, 150)
        self.our_vectors(folder, texts[:5], *index)
        self.assert_near(self.our_vectors(folder, texts[:5], *index), theirs[:5])
        self.assertNotIn("embedding", self.printed)
        rows = [6, 3, 0, 6, 5]
        self.assert_near(self.our_vectors(folder, [texts[i] for i in rows], *index), theirs[rows])
        self.assertIn("2/2", self.printed)
        self.add_modules({}, "Normalize")
        self.assert_near(self.our_vectors(folder, texts, *index), normalize(theirs))
        other = self.tiny("distilbert")
        self.our_vectors(other, texts, *index)
        (folder / "modules.json").unlink()
        self.assert_near(self.our_vectors(folder, texts, *index), theirs)
        self.assertIn("from another model", self.printed)

    def test_fine_tuning_takes_the_steps_of_pytorch(self) -> None:
        lines = sentences([2, 9, 8, 3, 5, 12, 11, 4])
        # The first query has two texts, and the last two share theirs.
        queries, texts = [lines[i] for i in (0, 0, 1, 2, 3)], [lines[i] for i in (4, 5, 6, 7, 7)]
        ignored = torch.zeros(5, 5, dtype=torch.bool)
        ignored[[0, 1, 3, 4], [1, 0, 4, 3]] = True
        self.write_pairs(queries, texts)
        for family in ("bert", "distilbert", "roberta", "mpnet"):
            with self.subTest(family=family):
                folder, saved = self.tiny(family), self.folder / f"tuned-{family}"
                training = ("--pairs", "pairs.csv", "--epochs", "3", "--lr", "0.01")
                self.search("--model", folder, *training, "--save", saved)
                ours, problems = AutoModel.from_pretrained(saved, output_loading_info=True)
                self.assertFalse(any(problems.values()), problems)

                theirs = AutoModel.from_pretrained(folder)
                optimizer = torch.optim.AdamW(theirs.parameters())
                for share in (1, 2 / 3, 1 / 3):
                    optimizer.zero_grad()
                    a = normalize(their_vectors(folder, queries, 99, model=theirs))
                    b = normalize(their_vectors(folder, texts, 99, model=theirs))
                    scores = (20 * a @ b.T).masked_fill(ignored, -torch.inf)
                    cross_entropy(scores, torch.arange(5)).backward()
                    torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1)
                    optimizer.param_groups[0]["lr"] = 0.01 * share
                    optimizer.step()
                # Adam magnifies the rounding of gradients that are 0, which no vector depends on.
                self.assert_near(
                    their_vectors(saved, lines, 99, model=ours),
                    their_vectors(folder, lines, 99, model=theirs),
                    1e-4,
                )

    def test_fine_tuning_carries_over_to_held_out_queries(self) -> None:
        self.tiny()
        words = [(a, b) for a in range(15) for b in range(a)]
        self.write_pairs(
            [f"{WORDS[a]} {WORDS[b]}" for a, b in words],
            [f"{WORDS[a + 15]} {WORDS[b + 15]}" for a, b in words],
        )
        training = ("--pairs", "pairs.csv", "--epochs", "30", "--lr", "0.02", "--force")
        for precision in ((), ("--mixed",)):
            printed = self.search("--model", "bert", *training, "--save", "tuned", *precision)
            self.assertIn("training on 95 pairs, testing on 10", printed)
            before, after = map(float, re.findall(r"accuracy \w+ training: ([\d.]+)", printed))
            self.assertLess(before, 0.5)
            self.assertGreater(after, 0.8)

    def test_fine_tuning_the_published_model(self) -> None:
        queries = ["blue badge", "red badge", "green badge", "grey badge"]
        texts = ["the kitchen", "the library", "the garage", "the roof"]
        self.write_pairs(queries, texts)
        training = ("--pairs", "pairs.csv", "--epochs", "10", "--lr", "1e-4", "--save", "tuned")
        asked = ("--texts", "pairs.csv", "--queries", "pairs.csv", "--top", "1")
        self.assertNotEqual([row[3] for row in self.found("--model", PUBLISHED, *asked)], texts)
        rows = self.found("--model", PUBLISHED, *training, *asked)
        self.assertEqual([row[3] for row in rows], texts)
        theirs = normalize(their_vectors(self.folder / "tuned", TEXTS, 256))
        self.assert_near(self.our_vectors("tuned", TEXTS), theirs)

    def test_a_resumed_run_ends_as_an_unbroken_one(self) -> None:
        self.tiny(dropout=0.1)
        lines = sentences([3] * 16)
        self.write_pairs(lines[:8], lines[8:])
        run = ("--model", "bert", "--pairs", "pairs.csv", "--epochs", "60", "--batch-size", "2")
        command = [str(BUILD / "examples/search"), *run, "--save", "broken"]
        # Its progress fills the small pipe, so it cannot finish before the signal.
        with subprocess.Popen(
            command, cwd=self.folder, stderr=subprocess.PIPE, bufsize=0, pipesize=4096
        ) as process:
            assert process.stderr is not None
            next(line for line in process.stderr if line.startswith(b"epoch 2"))
            process.terminate()
            process.communicate()
        self.assertEqual(process.returncode, -signal.SIGTERM)
        self.assertIn("unfinished run", self.search(*run, "--save", "broken", status=1))
        resume = (*run, "--save", "broken", "--resume")
        self.assertIn("other options", self.search(*resume, "--lr", "1", status=1))
        self.assertNotIn("epoch 1:", self.search(*resume))
        self.search(*run, "--save", "whole")
        broken, whole = (self.folder / name / "model.safetensors" for name in ("broken", "whole"))
        self.assertEqual(broken.read_bytes(), whole.read_bytes())
        self.assertFalse((self.folder / "broken/search.checkpoint").exists())

    def test_refusals(self) -> None:
        folder = self.tiny()
        self.write("texts.txt", "ba\nbe\n")
        self.write("blank.txt", " \n")
        self.write("one.csv", "query,text,score\nba,be,1\n,bi,0\n")

        def refused(words: str, *arguments: str) -> None:
            self.assertIn(words, self.search("--model", "bert", *arguments, status=1))

        asked = ("--texts", "texts.txt", "--query", "ba")
        refused("holds no texts", "--texts", "blank.txt")
        refused('no column "body"', *asked, "--text-column", "body")
        refused("expected 3 to 150", *asked, "--max-length", "151")
        refused("is no index", *asked, "--index", "texts.txt")
        refused("is no index", *asked, "--index", "bert/model.safetensors")
        refused("--query is not UTF-8", "--texts", "texts.txt", "--query", "caf\udce9")
        refused("a .npy file", *asked, "--embeddings", "texts.txt")
        refused("--epochs needs --pairs", *asked, "--epochs", "2")
        refused("needs --save", "--pairs", "one.csv")
        refused("already has a config.json", "--pairs", "one.csv", "--save", "bert")
        for words in ("two different queries", "leaving out 1", '"score" is not read'):
            refused(words, "--pairs", "one.csv", "--save", "tuned")

        config = json.loads((folder / "config.json").read_text())
        for key, value, words in [
            ("model_type", "albert", '"albert", but only'),
            ("quantization_config", {"load_in_8bit": True}, "quantization_config"),
            ("hidden_act", "relu", 'hidden_act is "relu"'),
            ("position_embedding_type", "relative_key", "relative_key"),
            ("num_hidden_layers", 1, "its sizes are not those"),
            ("vocab_size", 2_000_000_000, "its sizes are not those"),
        ]:
            self.write("bert/config.json", config | {key: value})
            refused(words, *asked)
        self.write("bert/config.json", config)
        self.add_modules({}, "Dense", "Normalize")
        refused("sentence_transformers.models.Dense", *asked)
        self.add_modules({"pooling_mode": "lasttoken"})
        refused('"lasttoken" is not supported', *asked)
        self.write("bert/modules.json", "[1")
        refused("modules.json: expected a JSON list", *asked)
