"""Ember reads what torch.save writes."""

import argparse
import collections
import itertools
import warnings
import zipfile
from typing import Any

import safetensors.torch
import torch
from bridge import EmberError, TestInFolder, call
from samples import OWN_DTYPES, WIDENED, assert_equal, changed, tensors


class PyTorchFiles(TestInFolder):
    def setUp(self) -> None:
        super().setUp()
        self.enterContext(warnings.catch_warnings(action="ignore"))  # of beta and deprecated parts
        self.path = self.folder / 'my "größe".pt'

    def loaded(self, name: str | None = None) -> Any:
        ours = self.folder / "ours.safetensors"
        call("convert_file", self.folder / name if name else self.path, ours, "same")
        return safetensors.torch.load_file(ours)

    def check(self, saved: Any, expected: dict[str, Any], **options: Any) -> None:
        torch.save(saved, self.path, **options)
        call("load_without_warning", self.path)
        assert_equal(self.loaded(), {key: changed(x, "same") for key, x in expected.items()})

    def test_every_dtype_in_every_protocol(self) -> None:
        state = tensors([*OWN_DTYPES, *WIDENED])
        for protocol in (2, 3, 4, 5):
            self.check(state, state, pickle_protocol=protocol)

    def test_views_of_one_storage(self) -> None:
        for dtype in (torch.float32, torch.int8, torch.uint16):
            x = torch.arange(120).to(dtype).reshape(2, 3, 4, 5)
            views = [x, x.permute(2, 0, 3, 1), x[1, 1:, ::2], x[1, 2, 3, 4], x[2:], x[0, 0].T]
            views += [x[1, 0, 0].expand(7, 5), x.flatten().unfold(0, 4, 2), x[1, 1].diagonal()]
            self.check(views, {str(i): view for i, view in enumerate(views)})

    def test_one_storage_under_two_dtypes(self) -> None:
        x = torch.arange(7, dtype=torch.uint8)
        state = {"bytes": x, "pairs": x[2:6].view(torch.uint16)}
        self.check(state, state)

    def test_a_view_that_is_negated_lazily(self) -> None:
        negated = torch.tensor([1 + 2j, 3 - 4j]).conj().imag
        self.assertTrue(negated.is_neg())
        self.check(negated, {"": torch.tensor([-2.0, 4.0])})

    def test_parameters_and_tensors_with_attributes(self) -> None:
        state = {"a": torch.nn.Parameter(torch.randn(2)), "b": torch.nn.Parameter(torch.randn(2))}
        state["b"].no_decay = True
        state["c"] = torch.nn.Buffer(torch.randn(3))
        self.check(state, state)

    def test_a_training_run(self) -> None:
        model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
        optimizer = torch.optim.Adam(model.parameters())
        schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 5])
        model(torch.randn(4, 3)).sum().backward()
        optimizer.step()
        plain: list[Any] = [None, 0.5, -1, 2**40, -(2**70), 10**700]
        plain += ["é", b"", b"\xff", bytearray(2), 1j, ()]
        plain += [{1}, frozenset("a"), torch.Size([2]), torch.device("cuda:1"), torch.bfloat16]
        plain += [range(3), collections.deque([0.5], maxlen=2), collections.defaultdict(str)]
        x = torch.randn(2)
        run = {
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "schedule": schedule.state_dict(),
            "plain": [*plain, list(range(3000)), [[0] * 3000] * 3000],
            "history": collections.defaultdict(list, {-300: [0.5, x], ("user", "item"): (x,)}),
            "recent": [collections.deque([x]), collections.deque([1, x, 2], maxlen=5)],
        }
        expected = {f"model.{key}": value for key, value in model.state_dict().items()}
        for i, key in itertools.product(range(4), ("step", "exp_avg", "exp_avg_sq")):
            expected[f"optimizer.state.{i}.{key}"] = optimizer.state_dict()["state"][i][key]
        expected |= {
            "history.-300.1": x,
            "history.user.item.0": x,
            "recent.0.0": x,
            "recent.1.1": x,
        }
        for protocol in (2, 3, 4, 5):
            self.check(run, expected, pickle_protocol=protocol)

    def test_sparse_tensors(self) -> None:
        x = torch.tensor([[0.0, 0, 0], [1, 0, 2]])
        repeats = torch.sparse_coo_tensor([[1, 0, 1]], [1.0, 2, 3], (2,))
        forms = [x.to_sparse(), x.to_sparse(1), x.to_sparse_csr(), (x * 0).to_sparse(1), repeats]
        torch.save(forms, self.path)
        ours = self.loaded()
        for i, form in enumerate(forms):
            arrays = [ours[f"{i}.__{name}__"] for name in ("indices", "values", "shape")]
            sparse = torch.sparse_coo_tensor(arrays[0], arrays[1], arrays[2].tolist())
            self.assertEqual(sparse.sparse_dim(), form.sparse_dim())
            assert_equal(sparse.to_dense(), form.to_dense())

    def test_kinds_that_ember_lacks_are_left_out(self) -> None:
        x = torch.eye(2)
        lacking = {
            "complex64": x.to(torch.complex64),
            "quantised": torch.quantize_per_tensor(x, 0.1, 0, torch.qint8),
            "meta device": x.to("meta"),
            "sparse_csc": x.to_sparse_csc(),
            "no floats": x.long().to_sparse(),
            "nested": torch.nested.nested_tensor([x, x]),
            "too large": torch.tensor([2**63], dtype=torch.uint64),
            "storage": torch.ones(2).untyped_storage(),
            "13 dimensions": torch.ones([1] * 13),
        }
        for cause, odd in lacking.items():
            with self.subTest(cause):
                torch.save({"odd": odd, "x": x}, self.path)
                with self.assertRaisesRegex(EmberError, f'left out:\n  "odd": .*{cause}'):
                    call("load_without_warning", self.path)
                assert_equal(self.loaded(), {"x": x})

    def test_tensors_under_keys_without_a_spelling_are_left_out(self) -> None:
        x = torch.eye(2)
        for key in (0.5, None, (1, None)):
            torch.save({"odd": {key: x}, "x": x}, self.path)
            with self.assertRaisesRegex(EmberError, 'left out:\n  "odd.*": it is under a key'):
                call("load_without_warning", self.path)
            assert_equal(self.loaded(), {"x": x})

    def test_without_checksums_and_zipped_again(self) -> None:
        state = {"x": torch.zeros(1000)}
        torch.serialization.set_crc32_options(False)
        try:
            self.check(state, state)
        finally:
            torch.serialization.set_crc32_options(True)
        torch.save(state, self.path)
        with (
            zipfile.ZipFile(self.path) as old,
            zipfile.ZipFile(self.folder / "new.pt", "w", zipfile.ZIP_DEFLATED) as new,
        ):
            for name in sorted(old.namelist(), reverse=True):
                new.writestr(name, old.read(name))
        assert_equal(self.loaded("new.pt"), state)

    def test_objects_are_refused_by_name(self) -> None:
        objects = {"linear.Linear": torch.nn.Linear(1, 1), "Namespace": argparse.Namespace()}
        for name, saved in objects.items():
            torch.save({"x": saved}, self.path)
            with self.assertRaisesRegex(EmberError, name):
                self.loaded()

    def test_the_lines_that_convert_other_formats(self) -> None:
        layer = torch.nn.Linear(3, 2)
        for cause in ("before PyTorch 1.6", "TorchScript"):
            if cause == "TorchScript":
                torch.jit.save(torch.jit.script(layer), self.path)
            else:
                torch.save(layer.state_dict(), self.path, _use_new_zipfile_serialization=False)
            with self.assertRaisesRegex(EmberError, cause) as refusal:
                self.loaded()
            exec(str(refusal.exception).splitlines()[-1].strip(), {})
            converted = self.folder / f"{self.path.stem}-converted.pt"
            assert_equal(self.loaded(converted.name), dict(layer.state_dict()))
            converted.unlink()
