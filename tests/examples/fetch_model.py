"""Runs scripts/fetch-model against a hub on loopback."""

import os
import subprocess
import tempfile
import threading
import unittest
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/fetch-model"
MODELS = {
    "some/gpt": {
        "config.json": b'{"model_type": "gpt2"}',
        "vocab.json": b"{}",
        "merges.txt": b"a b",
        "model.safetensors": b"weights",
    },
    "some/net": {"config.json": b"{}", "model.safetensors": b"other weights"},
    "some/shards": {
        "config.json": b'{"model_type": "bert"}',
        "tokenizer.json": b"{}",
        "1_Pooling/config.json": b"{}",
        "model.safetensors.index.json": (
            b'{"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}'
        ),
        "1.safetensors": b"one",
        "2.safetensors": b"two",
    },
    "some/stray": {
        "config.json": b"{}",
        "model.safetensors.index.json": b'{"weight_map": {"a": "../1.safetensors"}}',
    },
    "some/pickle": {"config.json": b"{}", "pytorch_model.bin": b"pickled weights"},
    "some/empty": {"config.json": b'{"old": true}'},
    "some/cut": {"config.json": b"{}", "model.safetensors": b"cut"},
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        name, file = self.path[1:].split("/resolve/main/")
        body = MODELS.get(name, {}).get(file)
        if body is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body) + (body == b"cut")))
        self.end_headers()
        self.wfile.write(body)


class FetchModel(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory())) / "model"
        self.hub = self.enterContext(HTTPServer(("127.0.0.1", 0), Hub))
        threading.Thread(target=self.hub.serve_forever, daemon=True).start()
        self.addCleanup(self.hub.shutdown)

    def fetch(self, name: str, *options: str) -> str:
        """Its error, if any."""
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{self.hub.server_port}", "HF_TOKEN": "token\r\n"}
        done = subprocess.run(
            [SCRIPT, name, self.folder, *options],
            env=os.environ | hub | {"no_proxy": "*"},
            check=False,
            capture_output=True,
            text=True,
        )
        self.said = done.stderr
        return done.stderr if done.returncode != 0 else ""

    def files(self) -> dict[str, bytes]:
        paths = filter(Path.is_file, self.folder.rglob("*"))
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in paths}

    def test_fetching_twice(self) -> None:
        for _ in range(2):
            self.assertEqual(self.fetch("some/gpt"), "")
            self.assertEqual(self.files(), MODELS["some/gpt"])

    def test_shards_and_subfolders(self) -> None:
        self.assertEqual(self.fetch("some/shards", "--tokenizer-only"), "")
        self.assertEqual(set(self.files()), {"config.json", "tokenizer.json"})
        self.assertEqual(self.fetch("some/shards"), "")
        self.assertEqual(self.files(), MODELS["some/shards"])

    def test_another_models_files_do_not_stay(self) -> None:
        self.assertEqual(self.fetch("some/net"), "")
        self.assertIn("--force", self.fetch("some/pickle"))
        self.assertEqual(self.fetch("some/pickle", "--force"), "")
        self.assertEqual(self.files(), MODELS["some/pickle"])
        self.assertIn(f"removed {self.folder}/model.safetensors", self.said)

    def test_files_that_would_not_be_read_stay(self) -> None:
        self.folder.mkdir()
        own = dict.fromkeys(("vocab.json", "merges.txt", "vocab.txt", "pytorch_model.bin"), b"mine")
        for name, contents in own.items():
            (self.folder / name).write_bytes(contents)
        self.assertEqual(self.fetch("some/shards", "--force"), "")
        self.assertEqual(self.files(), MODELS["some/shards"] | own)

    def test_a_failure_leaves_the_folder_as_it_was(self) -> None:
        self.assertEqual(self.fetch("some/net"), "")
        self.assertIn("--force", self.fetch("some/gpt"))
        self.assertIn("404", self.fetch("some/empty", "--force"))
        self.assertIn("no shard", self.fetch("some/stray", "--force"))
        self.assertIn("cut short", self.fetch("some/cut", "--force"))
        self.assertEqual(self.files(), MODELS["some/net"])
        self.assertEqual(self.fetch("some/gpt", "--force"), "")
        self.assertEqual(self.files(), MODELS["some/gpt"])


if __name__ == "__main__":
    unittest.main()
