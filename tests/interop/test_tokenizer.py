"""The tokenizer of examples/models against transformers' and tokenizers'."""

import json
import random
import shutil
import subprocess
from pathlib import Path
from typing import Any

from bridge import BUILD, EmberError, TestInFolder
from models import MODELS
from tokenizers import AddedToken as Token
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer

GPT2 = MODELS / "tokenizers/distilgpt2"
SMOL = MODELS / "SmolLM2-135M-Instruct"
MINI = MODELS / "all-MiniLM-L6-v2"

SENTENCES = [
    "Café, naïve, cafe\u0301, İstanbul'da, STRAẞE, ǅ, ﬁn, Việt Nam, Å and \u212b",
    "Don't say it's 1,234.50 $ or 3½ € — I'LL pay.\n\n1. one\n  22. two\r\n\tthree  ",
    "Съешь же ещё этих булок. ΟΔΥΣΣΕΥΣ, ὀδυσσεύς. Բարեւ, გამარჯობა",
    "我能吞下玻璃而不伤身体。私はガラスを食べられます、ｶﾞﾗｽ。나는 유리를 먹을 수 있어요 𠮷",
    "أَنَا قَادِرٌ ٣٤؟ אֲנִי יָכוֹל, मैं काँच खा सकता हूँ। நான் আমি ฉันกินกระจกได้ ሰላም",
    "👩‍🔬 🇩🇪 ❤️ <b>x^2</b> a_b `c` q\u0307\u0323 \ufeff\ufffd\ue000",
]
PIECES = [
    *" \t\n\r\x0b\x1c\x85\xa0\u180e\u2003\u2028\u200b\u200d\u3000\x00\x04\xad",
    *"'!.,-_$¿。0942½٣aZéİßЖ語かก한\u0301\u0323ि😀",
    *("  ", "\n\n", "'s", "'ll", "'T", " n't", "the", " of", "ing", "##", "<|end", "[MA"),
    *("<|endoftext|>", "<|im_end|>", "[MASK]", "[SEP]", "<mask>", "</s>"),
]
LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def texts(count: int) -> list[str]:
    draw = random.Random(0)
    mixed = ["".join(draw.choices(PIECES, k=draw.randrange(1, 30))) for _ in range(count)]
    return [*SENTENCES, *mixed]


def ask(folder: Path | None = None, **request: Any) -> dict[str, Any]:
    """Calls run_tokenizer.cpp."""
    done = subprocess.run(
        BUILD / "tests/interop/run_tokenizer",
        input=json.dumps({"folder": folder, **request}, default=str).encode(),
        stdout=subprocess.PIPE,
        check=True,
        timeout=60,
    )
    reply = dict(json.loads(done.stdout))
    if "error" in reply:
        raise EmberError(reply["error"])
    return reply


def by_characters() -> Any:
    """A tokenizer whose ids show each character, and where each word starts."""
    seen = "".join(SENTENCES + PIECES + pre_tokenizers.ByteLevel.alphabet())
    changed = [normalizers.NFD(), normalizers.NFKD(), normalizers.NFKC(), normalizers.Lowercase()]
    characters = sorted(set(seen).union(*(form.normalize_str(seen) for form in changed)))
    tokens = ["[UNK]", *characters, *(f"##{character}" for character in characters)]
    return Tokenizer(models.WordPiece({token: i for i, token in enumerate(tokens)}))


def by_merges(**options: Any) -> Any:
    tokens = ["?", "t", "h", "e", "i", "n", "g", "th", "he", "the", "ing"]
    merges = [("h", "e"), ("t", "h"), ("th", "e")]
    ours = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges, **options))
    ours.pre_tokenizer = pre_tokenizers.Whitespace()
    return ours


class TokenizerTest(TestInFolder):
    def check_folder(self, folder: Path, count: int = 300) -> None:
        """Against transformers, with each option of encoding and decoding."""
        theirs = AutoTokenizer.from_pretrained(folder)
        draw = random.Random(1)
        some = texts(count)
        jobs: list[dict[str, Any]] = [{"text": text} for text in ["", "a" * 100, "a" * 101, *some]]
        for text in some:
            options = {
                "add_special_tokens": draw.random() < 0.7,
                "split_special_tokens": draw.random() < 0.5,
                "max_length": draw.randrange(6, 60),
            }
            jobs += [{"text": text, **options}]
            jobs += [{"text": text, "text_pair": draw.choice(some), **options}]
        expected = []
        for job in jobs:
            got = theirs(**job, truncation="max_length" in job, return_token_type_ids=True)
            pair = [got["input_ids"], got["token_type_ids"]]
            expected.append(pair if "text_pair" in job else pair[0])
        rows = [theirs.encode(text) for text in some]
        rows += [draw.choices(range(min(len(theirs), 300)), k=8) for _ in some]

        ours = ask(folder, encode=jobs, decode=rows)
        for job, ids, right in zip(jobs, ours["encoded"], expected, strict=True):
            self.assertEqual(ids, right, job)
        for row, decoded in zip(rows, ours["decoded"], strict=True):
            right = [theirs.decode(row, skip_special_tokens=skip) for skip in (False, True)]
            self.assertEqual(decoded, right, row)
        self.assertEqual(ours["size"], len(theirs))
        for role in ("bos_token_id", "eos_token_id", "pad_token_id"):
            self.assertEqual(ours[role], getattr(theirs, role), role)
        self.assertEqual(ours["model_max_length"] or int(1e30), theirs.model_max_length)
        self.assertEqual(ours["chat_template"], theirs.chat_template or "")

    def check_built(self, theirs: Any, **parts: Any) -> None:
        """Against the tokenizers library, on a tokenizer.json that it wrote."""
        for name, part in parts.items():
            setattr(theirs, name, part)
        theirs.save(str(self.folder / "tokenizer.json"))
        some = texts(60)
        encodings = [theirs.encode(text, "the thing") for text in some]
        jobs = [{"text": text, "text_pair": "the thing"} for text in some]
        ours = ask(self.folder, encode=jobs)["encoded"]
        with self.subTest(str(parts)):
            for text, pair, right in zip(some, ours, encodings, strict=True):
                self.assertEqual(pair, [right.ids, right.type_ids], ascii(text))

    def copy(self, source: Path, *names: str, **settings: Any) -> Path:
        folder = self.folder / "copy"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for name in ("config.json", *names):
            shutil.copy(source / name, folder)
        if settings:
            (folder / "tokenizer_config.json").write_text(json.dumps(settings))
        return folder

    def test_published_tokenizers(self) -> None:
        others = [MODELS / "tokenizers" / name for name in ("bert-base-cased", "roberta-base")]
        for folder in (GPT2, SMOL, MINI, *others):
            with self.subTest(folder.name):
                self.check_folder(folder)

    def test_a_folder_with_only_a_vocabulary_and_merges(self) -> None:
        self.check_folder(self.copy(GPT2, "vocab.json", "merges.txt"), 50)

    def test_settings_win_over_the_file(self) -> None:
        self.check_folder(
            self.copy(
                MINI,
                "tokenizer.json",
                do_lower_case=False,
                strip_accents=True,
                tokenize_chinese_chars=False,
                truncation_side="left",
                clean_up_tokenization_spaces=True,
                additional_special_tokens=["<|im_end|>"],
                eos_token="</s>",
            ),
            50,
        )
        self.check_folder(self.copy(GPT2, "tokenizer.json", add_prefix_space=True), 50)

    def test_the_generic_class_keeps_the_files_pre_tokenizer(self) -> None:
        generic = self.copy(SMOL, "tokenizer.json", tokenizer_class="PreTrainedTokenizerFast")
        self.check_folder(generic, 50)
        jobs = [{"text": "a\n\n1"}]
        self.assertNotEqual(ask(generic, encode=jobs)["encoded"], ask(SMOL, encode=jobs)["encoded"])

    def test_the_class_and_the_model_type_choose_the_stages(self) -> None:
        def change(path: Path, **keys: Any) -> None:
            path.write_text(json.dumps(json.loads(path.read_text()) | keys))

        for kind in ("llama", "mistral", "qwen2"):
            with self.subTest(kind):
                folder = self.copy(SMOL, "tokenizer.json", "tokenizer_config.json")
                change(folder / "config.json", model_type=kind)
                change(folder / "tokenizer.json", normalizer={"type": "Lowercase"})
                self.check_folder(folder, 50)
        self.check_folder(self.copy(MODELS / "tokenizers/bert-base-cased", "tokenizer.json"), 50)

    def test_saved_folders_open_in_transformers(self) -> None:
        saved = self.folder / "saved"
        for folder in (MINI, SMOL):  # each replaces the one before
            before = ask(folder, save=saved, encode=[{"text": text} for text in SENTENCES])
            theirs = AutoTokenizer.from_pretrained(saved)
            self.assertEqual(theirs(SENTENCES)["input_ids"], before["encoded"])
            self.assertEqual(theirs.chat_template or "", before["chat_template"])
        text = "".join(SENTENCES)
        self.assertEqual(
            len(ask(characters=text, save=saved, encode=[{"text": text}])["encoded"][0]), len(text)
        )
        self.assertFalse((saved / "tokenizer.json").exists())
        self.check_folder(saved, 50)
        ask(MINI, save=saved)
        self.assertTrue((saved / "vocab.json").exists())
        self.check_folder(saved, 50)

    def test_normalizers(self) -> None:
        kinds = normalizers
        for normalizer in (
            *(kinds.NFC(), kinds.NFD(), kinds.NFKC(), kinds.NFKD(), kinds.Lowercase()),
            *(kinds.Strip(), kinds.Strip(left=False), kinds.Prepend("_")),
            *(kinds.Replace(".", "!!"), kinds.Replace(Regex(r"\s+"), " ")),
            kinds.Sequence([kinds.NFD(), kinds.StripAccents()]),
            kinds.BertNormalizer(clean_text=False, strip_accents=False),
        ):
            self.check_built(by_characters(), normalizer=normalizer)

    def test_pre_tokenizers(self) -> None:
        kinds = pre_tokenizers
        behaviors = [
            "removed",
            "isolated",
            "contiguous",
            "merged_with_previous",
            "merged_with_next",
        ]
        patterns = (
            LLAMA_3,
            r"\w+|\W",
            r"[\w]+",
            r"\p{Han}+",
            r" ?[^(\s|[.,!。])]+",
            r"\d*",
            r"^.|.$",
        )
        for pre_tokenizer in (
            *(kinds.Whitespace(), kinds.WhitespaceSplit(), kinds.BertPreTokenizer()),
            *(kinds.Digits(), kinds.Digits(individual_digits=True), kinds.Punctuation()),
            *(kinds.ByteLevel(), kinds.Split(".", "removed")),
            *(
                kinds.Split(Regex(r"[\s.]"), how, invert)
                for how in behaviors
                for invert in (False, True)
            ),
            *(kinds.Split(Regex(pattern), "isolated") for pattern in patterns),
            kinds.Sequence([kinds.Digits(), kinds.ByteLevel(use_regex=False)]),
        ):
            self.check_built(by_characters(), pre_tokenizer=pre_tokenizer)

    def test_post_processors(self) -> None:
        template = processors.TemplateProcessing(
            "x $A", "$B:2 x:1 $A:0", [{"id": "x", "ids": [3, 4], "tokens": ["a", "b"]}]
        )
        for processor in (
            processors.BertProcessing(("a", 1), ("b", 2)),
            processors.Sequence([processors.ByteLevel(), template]),
        ):
            self.check_built(by_characters(), post_processor=processor)

    def test_options_of_bpe(self) -> None:
        self.check_built(by_merges(unk_token="?"))
        self.check_built(by_merges(unk_token="?", fuse_unk=True))
        self.check_built(by_merges(ignore_merges=True))

    def test_added_tokens(self) -> None:
        theirs = by_characters()
        theirs.normalizer = normalizers.Lowercase()
        theirs.add_tokens(
            [
                Token("THE"),
                Token("ing", single_word=True),
                Token("<|end", normalized=False, rstrip=True),
                Token("<|endoftext|>", normalized=False, lstrip=True),
            ]
        )
        self.check_built(theirs)

    def test_long_words_and_texts(self) -> None:
        """At this length, quadratic time would take many minutes."""
        theirs = by_characters()
        theirs.normalizer = normalizers.NFC()
        theirs.pre_tokenizer = pre_tokenizers.Split(Regex(LLAMA_3), "isolated")
        theirs.save(str(self.folder / "tokenizer.json"))
        long = [unit * 150_000 + "x" for unit in ("ab", " ", "é ", "\u0301\u0323")]
        for folder in (GPT2, self.folder):
            theirs = Tokenizer.from_file(str(folder / "tokenizer.json"))
            ours = ask(folder, encode=[{"text": text} for text in long])["encoded"]
            self.assertTrue(ours == [theirs.encode(text).ids for text in long])

    def test_bytes_that_are_no_utf8(self) -> None:
        jobs = [{"text": list(b"Caf\xe9!")}]
        self.assertEqual(ask(characters="", encode=jobs)["encoded"], [jobs[0]["text"]])
        with self.assertRaisesRegex(EmberError, "expected UTF-8, but byte 3"):
            ask(MINI, encode=jobs)

    def test_refusals(self) -> None:
        def split(regex: str) -> dict[str, Any]:
            return {"pre_tokenizer": {"type": "Split", "pattern": {"Regex": regex}}}

        good = by_merges()
        good.decoder = decoders.ByteLevel()
        whole = json.loads(good.to_str())
        model = whole["model"]
        changes: dict[str, dict[str, Any]] = {
            'normalizer "Precompiled" is not': {"normalizer": {"type": "Precompiled"}},
            '"Metaspace" is not': {
                "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Metaspace"}]}
            },
            'post_processor "Novel" is not': {"post_processor": {"type": "Novel"}},
            'decoder "CTC" is not': {"decoder": {"type": "CTC"}},
            'model "Unigram" is not': {"model": {"vocab": [["a", 0.5]]}},
            "byte_fallback true is not": {"model": model | {"byte_fallback": True}},
            "dropout 0.1 is not": {"model": model | {"dropout": 0.1}},
            'end_of_word_suffix "</w>" is not': {"model": model | {"end_of_word_suffix": "</w>"}},
            'lacks "et"': {"model": model | {"merges": ["e t"]}},
            "expected two tokens": {"model": model | {"merges": [["e"]]}},
            "a whole number": {"model": model | {"vocab": {"a": -1}}},
            "both have the id 1": {"added_tokens": [{"id": 1, "content": "new"}]},
            "expected content to be a string": {"added_tokens": [{"id": 20}]},
            "which has no token": {
                "post_processor": {"type": "BertProcessing", "cls": ["a", 99], "sep": ["b", 1]}
            },
            "missing closing parenthesis": split("(a"),
            "&& is not": split("[a-z&&b]"),
        }
        for message, change in changes.items():
            (self.folder / "tokenizer.json").write_text(json.dumps(whole | change))
            with self.assertRaisesRegex(EmberError, f"tokenizer.json: .*{message}"):
                ask(self.folder)
        for message, text in (("no JSON", '{"model":'), ("nests too", "[" * 99_999 + "]" * 99_999)):
            (self.folder / "tokenizer.json").write_text(text)
            with self.assertRaisesRegex(EmberError, message):
                ask(self.folder)
        with self.assertRaisesRegex(EmberError, "is no folder with a tokenizer.json"):
            ask(self.folder / "absent")
        with self.assertRaisesRegex(EmberError, 'model_type "roberta" is not'):
            ask(self.copy(MODELS / "tokenizers/roberta-base", "vocab.json", "merges.txt"))
        with self.assertRaisesRegex(EmberError, "max_length to be at least 2"):
            ask(MINI, encode=[{"text": "a", "max_length": 1}])
