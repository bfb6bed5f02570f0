"""The classify_image example's models against timm's."""

import gzip
import itertools
import os
from pathlib import Path
from typing import Any
from unittest import mock

from models import MODELS, ModelTest, Tensors, as_tensor, report

# isort: split
import timm
import torch
from PIL import Image, ImageOps

RESNET = MODELS / "resnet18.a1_in1k"
MOBILENET = MODELS / "mobilenetv2_100.ra_in1k"
FASHION = Path("/usr/share/datasets/fashion-mnist")


def load(folder: Path) -> Any:
    return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()


def transform_of(model: Any) -> Any:
    return timm.data.create_transform(**timm.data.resolve_model_data_config(model))


def clothes(kind: int, count: int) -> list[Any]:
    """The first pictures of one of Fashion-MNIST's classes, dark on white."""
    pixels = gzip.decompress((FASHION / "t10k-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((FASHION / "t10k-labels-idx1-ubyte.gz").read_bytes())[8:]
    places = [784 * i for i, label in enumerate(labels) if label == kind][:count]
    return [ImageOps.invert(Image.frombytes("L", (28, 28), pixels[i : i + 784])) for i in places]


def scene(size: tuple[int, int]) -> Any:
    """A picture in colour, with fine detail and no symmetry."""
    fractal = Image.effect_mandelbrot(size, (-1.8, -0.4, 0.6, 1.2), 60)
    return Image.merge(
        "RGB", [clothes(5, 1)[0].resize(size), fractal, clothes(8, 1)[0].resize(size)]
    )


def batch_for(model: Any) -> Any:
    pictures = [scene((300, 240)), *(clothes(kind, 1)[0].convert("RGB") for kind in (0, 7, 8))]
    return torch.stack([transform_of(model)(picture) for picture in pictures])


def take_our_sides(model: Any, ours: Tensors) -> None:
    """Makes each ReLU of the model see our value, which must be within 1e-3 of its own.

    In float32, rounding takes a few elements across a kink, and one in a late layer moves the whole
    gradient by several thousandths. timm's own float32 does the same, at other elements.
    """
    names = (f"saved.{i}" for i in itertools.count())
    saved = (ours[name] for name in itertools.takewhile(ours.__contains__, names))

    def substitute(relu: Any, inputs: tuple[Any]) -> Any:
        (x,) = inputs
        for value in saved:
            if (
                value.shape == x.shape
                and (relu.forward(value) - relu.forward(x)).abs().max() < 1e-3
            ):
                return value + (x - x.detach())
        raise AssertionError(f"Ember saved nothing like the activation {x.shape}")

    for layer in model.modules():
        if isinstance(layer, torch.nn.ReLU | torch.nn.ReLU6):
            layer.inplace = False
            layer.register_forward_pre_hook(substitute)


class VisionTest(ModelTest):
    def check_model(self, folder: Path) -> None:
        labels = torch.tensor([1, 610, 770, 414])
        for dtype, limit in ((torch.float64, 1e-8), (torch.float32, 1e-4)):
            theirs = load(folder).to(dtype)
            images = batch_for(theirs).to(dtype)
            ours = self.run_model("vision", folder, {"images": images, "labels": labels})
            with torch.no_grad():
                logits = theirs(images)
            if dtype == torch.float32:
                take_our_sides(theirs, ours)
            torch.nn.functional.cross_entropy(theirs(images), labels).backward()
            self.check_against(folder.name, ours, logits, dict(theirs.named_parameters()), limit)

    def test_published_models(self) -> None:
        for folder in (RESNET, MOBILENET):
            with self.subTest(folder.name):
                self.check_model(folder)

    def test_batch_norms_in_training(self) -> None:
        theirs = load(RESNET).double().train()
        inputs = {"images": batch_for(theirs).double(), "labels": torch.tensor([1, 2, 3, 4])}
        ours = self.run_model("vision", RESNET, inputs | {"training": torch.ones(1)})
        logits = theirs(inputs["images"])
        torch.nn.functional.cross_entropy(logits, inputs["labels"]).backward()
        self.check_against("training", ours, logits, dict(theirs.named_parameters()), 1e-8)

    def test_packed_kernels_against_scalar_ones(self) -> None:
        inputs = {"images": batch_for(load(MOBILENET))}
        # With one thread, the peak does not depend on how the threads' scratch memory overlaps.
        packed = self.run_model("vision", MOBILENET, inputs, EMBER_THREADS="1")
        scalar = self.run_model("vision", MOBILENET, inputs, EMBER_THREADS="1", EMBER_SIMD="scalar")
        difference = (packed["logits"] - scalar["logits"]).abs().max().item()
        report(f"scalar: within {difference:.1e}; peaks {packed['peak']} and {scalar['peak']}")
        self.assertLess(difference, 1e-4)
        self.assertAlmostEqual(packed["peak"].item() / scalar["peak"].item(), 1, delta=0.01)

    def test_narrow_floats_move_logits_no_further_than_in_timm(self) -> None:
        for folder in (RESNET, MOBILENET):
            for dtype in (torch.float16, torch.bfloat16):
                theirs = load(folder)
                images = batch_for(theirs)
                ours = self.run_model("vision", folder, {"images": images.to(dtype)})["logits"]
                with torch.no_grad():
                    exact = theirs(images)
                    narrow = theirs.to(dtype)(images.to(dtype))
                moved = [(logits.float() - exact).abs().max().item() for logits in (ours, narrow)]
                report(f"{folder.name} in {dtype}: moves {moved[0]:.2g}, in timm {moved[1]:.2g}")
                self.assertLess(moved[0], 2 * moved[1])

    def test_pictures_are_prepared_as_in_timm(self) -> None:
        files = {"big.png": scene((1203, 801)), "small.png": scene((90, 131))}
        files |= {f"{mode}.png": scene((301, 250)).convert(mode) for mode in ("L", "P", "RGBA")}
        files |= {f"{mode}.jpg": scene((301, 250)).convert(mode) for mode in ("L", "CMYK")}
        for name, picture in files.items():
            picture.save(self.folder / name)
        clear = scene((250, 250))
        clear.putalpha(Image.linear_gradient("L").resize(clear.size))
        clear.save(self.folder / "clear.png")
        for orientation in range(1, 9):
            exif = Image.Exif()
            exif.endian = "<>"[orientation % 2]
            exif[0x0112] = orientation
            scene((320, 260)).save(self.folder / f"{orientation}.jpg", exif=exif, progressive=True)

        paths = {path.name: path for path in self.folder.iterdir()}
        ours = self.run_model("picture", RESNET, {n: as_tensor(p) for n, p in paths.items()})
        transform = transform_of(load(RESNET))
        for name, path in paths.items():
            upright = ImageOps.exif_transpose(Image.open(path)).convert("RGBA")
            on_white = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
            theirs = transform(on_white.convert("RGB"))
            # Pillow rounds to bytes, and one step of a byte is 0.017 here.
            self.assertLess((ours[name] - theirs).abs().mean().item(), 0.01, name)

    def test_top_five(self) -> None:
        scene((400, 300)).save(self.folder / "scene.png")
        (self.folder / "cut.png").write_bytes((self.folder / "scene.png").read_bytes()[:999])
        printed = self.example(
            "classify_image", "--model", RESNET, "cut.png", "scene.png", status=1
        )
        self.assertIn("cut.png: cannot decode", printed)
        theirs = load(RESNET)
        best = theirs(transform_of(theirs)(scene((400, 300)))[None]).argmax().item()
        lines = printed.split("scene.png\n")[1].splitlines()
        self.assertEqual(len(lines), 5)
        self.assertIn(timm.data.ImageNetInfo().index_to_description(best), lines[0])

    def write_clothes(self, count: int) -> None:
        for name, kind in {"bag": 8, "sandal": 5, "trousers": 1}.items():
            (self.folder / "clothes" / name).mkdir(parents=True)
            for i, picture in enumerate(clothes(kind, count)):
                picture.save(self.folder / "clothes" / name / f"{i}.{('png', 'JPG')[i % 2]}")

    def test_fine_tuning_on_any_number_of_threads(self) -> None:
        self.write_clothes(2)
        results = set()
        for threads in "125":
            with mock.patch.dict(os.environ, EMBER_THREADS=threads):
                training = ("--fine-tune", "clothes", "--epochs", "1", "--save", threads)
                self.example("classify_image", "--model", MOBILENET, *training)
            results.add((self.folder / threads / "model.safetensors").read_bytes())
        self.assertEqual(len(results), 1)

    def test_fine_tuning(self) -> None:
        self.write_clothes(15)
        (self.folder / "clothes/bag/notes.txt").write_text("no picture")
        for folder in (RESNET, MOBILENET):
            training = ("--fine-tune", "clothes", "--epochs", "3", "--batch-size", "6", "--force")
            printed = self.example(
                "classify_image", "--model", folder, *training, "--save", "tuned"
            )
            self.assertIn("left out clothes/bag/notes.txt", printed)
            self.assertGreater(float(printed.split("test accuracy: ")[1]), 0.85)
            printed = self.example("classify_image", "--model", "tuned", "clothes/sandal/0.png")
            self.assertIn("sandal", printed.splitlines()[1])
            theirs = load(self.folder / "tuned")
            images = batch_for(theirs)
            ours = self.run_model("vision", self.folder / "tuned", {"images": images})
            self.assertLess((ours["logits"] - theirs(images)).abs().max().item(), 1e-3)
