"""Files go both ways between Ember and PyTorch, NumPy, safetensors and TensorBoard."""

import itertools
import os
import shutil
import struct
import time
import zipfile
import zlib
from pathlib import Path
from typing import Any

import huggingface_hub
import ml_dtypes
import numpy as np
import safetensors
import safetensors.torch
import torch
from bridge import EmberError, TestInFolder, call
from samples import CHANGES, FLOAT8, OWN_DTYPES, WIDENED, assert_equal, changed, tensors
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

ALL = tensors([*OWN_DTYPES, *WIDENED])


def to_numpy(tensor: Any) -> Any:
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def from_numpy(array: Any) -> Any:
    if array.dtype == np.dtype("V2"):
        return torch.from_numpy(array.view(ml_dtypes.bfloat16).astype(np.float32)).bfloat16()
    return torch.from_numpy(array)


def save(values: dict[str, Any], path: Path) -> None:
    if path.suffix == ".safetensors":
        safetensors.torch.save_file(values, path, metadata={"format": "pt"})
    else:
        savez = np.savez_compressed if path.stem.endswith("compressed") else np.savez
        savez(path, **{name: to_numpy(tensor) for name, tensor in values.items()})


def load(path: Path) -> Any:
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    with np.load(path) as arrays:
        return {name: from_numpy(array) for name, array in arrays.items()}


class Files(TestInFolder):
    def test_every_format_to_every_other(self) -> None:
        formats = [".safetensors", ".npz", "-compressed.npz"]
        for first, second, how in itertools.product(formats, formats, CHANGES):
            with self.subTest(first=first, second=second, how=how):
                theirs, ours = self.folder / f"theirs{first}", self.folder / f"ours{second}"
                save(ALL, theirs)
                call("convert_file", theirs, ours, how)
                assert_equal(load(ours), {name: changed(x, how) for name, x in ALL.items()})

    def test_no_tensors(self) -> None:
        for name in ("none.npz", "none.safetensors"):
            save({}, self.folder / name)
            call("convert_file", self.folder / name, self.folder / name, "same")
            self.assertEqual(load(self.folder / name), {})

    def test_npy_in_every_order_and_version(self) -> None:
        path = self.folder / "x.npy"
        versions = itertools.cycle([(1, 0), (2, 0), (3, 0)])
        for name, order, byte_order, how in itertools.product(ALL, "CF", "<>", CHANGES):
            if byte_order == ">" and ALL[name].dtype == torch.bfloat16:
                continue  # NumPy cannot say which order such bytes have
            with self.subTest(name=name, order=order, byte_order=byte_order, how=how):
                array = to_numpy(ALL[name])
                array = array.astype(array.dtype.newbyteorder(byte_order), order=order)
                with path.open("wb") as file:
                    np.lib.format.write_array(file, array, next(versions))
                call("convert_file", path, path, how)
                assert_equal(from_numpy(np.load(path)), changed(ALL[name], how))

    def test_more_arrays_than_a_plain_zip_counts(self) -> None:
        path = self.folder / "many.npz"
        np.savez(path, **{str(i): np.int32(i) for i in range(70_000)})
        call("convert_file", path, path, "same")
        with np.load(path) as arrays:
            self.assertEqual((len(arrays), arrays["69999"]), (70_000, 69_999))

    def test_a_zipped_folder_of_arrays(self) -> None:
        (self.folder / "arrays").mkdir()
        np.save(self.folder / "arrays/x.npy", np.arange(3))
        archive = Path(shutil.make_archive(str(self.folder / "a"), "zip", self.folder, "arrays"))
        with zipfile.ZipFile(archive, "a") as file:
            file.comment = b"from a colleague"
            file.writestr("__MACOSX/arrays/._x.npy", b"\0\5\26\7")
        ours = self.folder / "ours.npz"
        call("convert_file", archive.rename(self.folder / "a.npz"), ours, "same")
        assert_equal(load(ours), {"arrays/x": torch.arange(3)})

    def test_an_archive_that_was_streamed_and_has_a_second_name(self) -> None:
        member = zipfile.ZipInfo("x.npy")
        unicode_path = struct.pack("<BI", 1, zlib.crc32(b"x.npy")) + "ẋ.npy".encode()
        member.extra = struct.pack("<HH", 0x7075, len(unicode_path)) + unicode_path
        reader, writer = os.pipe()  # in which sizes follow the data, since it cannot seek
        with (
            open(writer, "wb") as pipe,
            zipfile.ZipFile(pipe, "w") as archive,
            archive.open(member, "w") as file,
        ):
            np.save(file, np.arange(3))
        path = self.folder / "x.npz"
        with open(reader, "rb") as streamed:
            path.write_bytes(streamed.read())
        call("convert_file", path, path, "same")
        assert_equal(load(path), {"x": torch.arange(3)})

    def test_metadata(self) -> None:
        path = self.folder / "x.safetensors"
        save(ALL, path)
        call("convert_file", path, path, "same")
        with safetensors.safe_open(path, "pt") as file:
            self.assertEqual(file.metadata(), {"writer": "Ember ✓"})

    def test_every_8_bit_float(self) -> None:
        every = {str(dtype): torch.arange(256, dtype=torch.uint8).view(dtype) for dtype in FLOAT8}
        safetensors.torch.save_file(every, self.folder / "x.safetensors")
        torch.save(every, self.folder / "x.pt")
        for name in ("x.safetensors", "x.pt"):
            call("convert_file", self.folder / name, self.folder / "ours.safetensors", "same")
            ours = {key: x.float() for key, x in load(self.folder / "ours.safetensors").items()}
            theirs = {key: x.float() for key, x in every.items()}
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)

    def test_arrays_beside_class_names(self) -> None:
        path = self.folder / "x.npz"
        np.savez(path, classes=np.array(["cat", "dog"]), notes=np.array([{}]), x=np.arange(3))
        with self.assertRaisesRegex(EmberError, '"classes": it has the dtype "<U3"'):
            call("load_without_warning", path)
        call("convert_file", path, path, "same")
        assert_equal(load(path), {"x": torch.arange(3)})

    def test_shards_as_the_hub_writes_them(self) -> None:
        state = tensors(OWN_DTYPES)
        huggingface_hub.save_torch_state_dict(state, self.folder, max_shard_size=200)
        ours = self.folder / "ours.safetensors"
        call("convert_file", self.folder / "model.safetensors.index.json", ours, "same")
        assert_equal(load(ours), state)

    def test_a_checkpoint_opens_in_pytorch(self) -> None:
        path = self.folder / "run.safetensors"
        call("save_checkpoint", path)
        state = load(path)
        layer = torch.nn.Linear(3, 2)
        layer.load_state_dict({k[6:]: v for k, v in state.items() if k.startswith("model.")})
        torch.testing.assert_close(state["optimizer.state.0.exp_avg"], torch.full((2, 3), 0.2))
        self.assertEqual(state["epoch"].item(), 7)

    def test_tensorboard_reads_our_log(self) -> None:
        call("write_log", self.folder / "runs/first")
        reader = EventAccumulator(str(self.folder / "runs/first")).Reload()
        self.assertEqual(reader.Tags()["scalars"], ["train/loss", "größe"])
        self.assertEqual(
            [(point.step, point.value) for point in reader.Scalars("train/loss")],
            [(step, np.float32(1 / (step + 1))) for step in range(5)],
        )
        (point,) = reader.Scalars("größe")
        self.assertEqual((point.step, point.value), (1 << 40, -2.5))
        self.assertAlmostEqual(point.wall_time, time.time(), delta=3600)
