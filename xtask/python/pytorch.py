"""PyTorch's exports: whole networks against onnxruntime, gradients and training against PyTorch."""

import contextlib
import copy
import io
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import timm  # type: ignore[import-not-found]
import torch  # type: ignore[import-not-found]
from architectures import ARCHITECTURES, Architecture
from exports import FULL_TOLERANCE, SMALL, compare
from peers import Arrays, Verdicts, cache, run_checks, simulate, with_onnxruntime
from PIL import Image
from skimage import data  # type: ignore[import-not-found]
from sklearn.datasets import load_sample_images  # type: ignore[import-untyped]
from ties import ties
from torch import nn

RESNET = "resnet50.a1_in1k"
F32_TOLERANCE = 1e-3
RATE = 0.01
GRADIENT_TOLERANCES = {"f32": 1e-4, "f16": 5e-2}

# At opset 13, LayerNorm and GELU are spelt out. The dynamo exporter writes external data.
EXPORTERS: dict[str, dict[str, object]] = {
    "opset 13": {"opset_version": 13, "dynamo": False, "do_constant_folding": False},
    "opset 20": {"opset_version": 20, "dynamo": False, "do_constant_folding": False},
    "dynamo": {"dynamo": True, "optimize": False},
}


def export(model: object, inputs: tuple[object, ...], path: Path, **options: object) -> None:
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(model, inputs, path, **options)


def resnet_model() -> Path:
    path, unfinished = cache() / "resnet50.onnx", cache() / "resnet50.part"
    if not path.exists():
        export(
            timm.create_model(RESNET, pretrained=True).eval(),
            (torch.zeros(1, 3, 224, 224),),
            unfinished,
            input_names=["image"],
            output_names=["logits"],
            dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )
        unfinished.replace(path)
    return path


def photographs() -> Iterator[tuple[str, Arrays]]:
    """Those that come with scikit-learn and scikit-image, prepared as the model was trained."""
    config = timm.data.resolve_data_config(timm.get_pretrained_cfg(RESNET).to_dict())
    prepare = timm.data.create_transform(**config)
    pixels = dict(zip(["temple", "flower"], load_sample_images().images, strict=True))
    pixels |= {"cat": data.chelsea(), "coffee": data.coffee(), "rocket": data.rocket()}
    for name, image in pixels.items():
        yield name, {"image": prepare(Image.fromarray(image)).numpy()[None]}


def resnet(verdicts: Verdicts) -> None:
    model = resnet_model()
    for name, inputs in photographs():
        theirs = with_onnxruntime(model, inputs)
        verdicts.agree(f"ResNet-50, {name}", simulate(model, inputs), theirs, F32_TOLERANCE)
        for precision in ["f16", "f8"]:
            narrow = simulate(model, inputs, f"--precision={precision}", "--machine=c600")
            top, expected = narrow.outputs["logits"].argmax(), theirs["logits"].argmax()
            figures = f"class {top}, and onnxruntime's is {expected}; {narrow.against(theirs)}"
            verdicts.hold(f"ResNet-50 in {precision}, {name}", top == expected, figures)


def export_both(make: Callable[[bool], Architecture], is_small: bool, folder: Path) -> list[Path]:
    """With each exporter's defaults. The inputs are saved last, and mark the exports as done."""
    given = folder / f"{make.__name__}.npz"
    paths = [given.with_suffix(f".{exporter}.onnx") for exporter in ("torchscript", "dynamo")]
    if not given.exists():
        torch.manual_seed(0)
        own = make(is_small)
        inputs, names, axes = tuple(own.inputs.values()), list(own.inputs), own.open_axes
        shapes = (tuple(axes.values()),) if axes else None
        own.module.eval()
        export(own.module, inputs, paths[0], input_names=names, dynamic_axes=axes, dynamo=False)
        export(own.module, inputs, paths[1], input_names=names, dynamic_shapes=shapes)
        np.savez(given, **{name: x.numpy() for name, x in own.inputs.items()})
    return paths


def exports(verdicts: Verdicts) -> None:
    for make in ARCHITECTURES:
        for model in export_both(make, False, cache()):
            compare(verdicts, model, FULL_TOLERANCE)


def pack(folder: Path) -> None:
    """Without the exporter's notes on each node, which are stack traces and most of the file."""
    for path in folder.glob("*.onnx"):
        model = onnx.load(path, load_external_data=False)
        graph = model.graph
        parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output]
        for part in [*parts, *graph.value_info]:
            part.ClearField("metadata_props")
            part.ClearField("doc_string")
        path.write_bytes(model.SerializeToString())
    with zipfile.ZipFile(SMALL, "w") as archive:
        for path in sorted(folder.iterdir()):
            archive.writestr(zipfile.ZipInfo(path.name), path.read_bytes(), zipfile.ZIP_LZMA)


def update_small_exports() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for make in ARCHITECTURES:
            export_both(make, True, Path(folder))
        pack(Path(folder))


class Network(nn.Module):  # type: ignore[misc]
    """Layers, and a function of them. A fixed random factor on each result makes the sum of the
    results depend on every weight, which that of a softmax or a norm would not."""

    def __init__(self, function: Callable[[Any, Any], Any], **layers: object) -> None:
        super().__init__()
        self.function, self.layers = function, nn.ModuleDict(layers)
        for name, values in self.state_dict().items():
            if values.ndim == 1:
                values.uniform_(0.5 if name.endswith(("weight", "var")) else -0.5, 1.0)

    def forward(self, x: object) -> object:
        y = self.function(self.layers, x)
        factors = np.random.default_rng(0).standard_normal([int(size) for size in y.shape])
        return y * torch.from_numpy(factors).to(y.dtype)


def convolutional() -> tuple[Network, Any]:
    def function(layers: Any, x: Any) -> Any:  # noqa: ANN401
        x = nn.functional.max_pool2d(layers.batch(layers.stem(x)).relu(), 3, 2, 1)
        x = x + layers.group(layers.depthwise(x)).clamp(-1.0, 1.5)
        x = torch.cat([nn.functional.silu(x), layers.instance(layers.dilated(x))], 1)
        x = nn.functional.avg_pool2d(layers.up(x), 3, 2, 1)
        pooled = x.mean((2, 3)) + 0.01 * torch.linalg.vector_norm(x, 1, (2, 3))
        return layers.head(pooled).log_softmax(1)

    network = Network(
        function,
        stem=nn.Conv2d(3, 16, 3, padding=1),
        batch=nn.BatchNorm2d(16),
        depthwise=nn.Conv2d(16, 16, 3, padding=1, groups=16),
        group=nn.GroupNorm(4, 16),
        dilated=nn.Conv2d(16, 8, 3, padding=2, dilation=2, bias=False),
        instance=nn.InstanceNorm2d(8, affine=True),
        up=nn.ConvTranspose2d(24, 12, 3, stride=2),
        head=nn.Linear(12, 10),
    )
    return network, torch.randn(2, 3, 16, 16)


def transformer() -> tuple[Network, Any]:
    batch, tokens, heads, width = 2, 12, 4, 32

    def function(layers: Any, ids: Any) -> Any:  # noqa: ANN401
        x = layers.embedding(ids)
        parts = layers.qkv(layers.before(x)).reshape(batch, tokens, 3, heads, -1)
        q, k, v = parts.permute(2, 0, 3, 1, 4).unbind()
        is_later = torch.arange(tokens)[None] > torch.arange(tokens)[:, None]
        scores = (q @ k.transpose(2, 3) / (width / heads) ** 0.5).masked_fill(is_later, -np.inf)
        x = x + layers.out((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))
        return layers.after(x + layers.down(nn.functional.gelu(layers.up(x))))

    network = Network(
        function,
        embedding=nn.Embedding(20, width),
        before=nn.LayerNorm(width),
        qkv=nn.Linear(width, 3 * width),
        out=nn.Linear(width, width),
        up=nn.Linear(width, 4 * width),
        down=nn.Linear(4 * width, width),
        after=nn.LayerNorm(width),
    )
    return network, torch.randint(20, (batch, tokens))


def by_autograd(network: Any, x: Any) -> Arrays:  # noqa: ANN401
    """The result and the gradients of its sum, in f64."""
    exact = copy.deepcopy(network).double()
    variables = dict(exact.named_parameters())
    if x.is_floating_point():
        x = variables["x"] = x.double().requires_grad_()
    y = exact(x)
    y.sum().backward()
    return {"y": y.detach().numpy()} | {f"grad_{k}": v.grad.numpy() for k, v in variables.items()}


def gradients(verdicts: Verdicts) -> None:
    for make in [convolutional, transformer]:
        torch.manual_seed(0)
        network, x = make()
        theirs = by_autograd(network.eval(), x)
        for exporter, options in EXPORTERS.items():
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "model.onnx")
                export(network, (x,), path, input_names=["x"], output_names=["y"], **options)
                for precision, tolerance in GRADIENT_TOLERANCES.items():
                    run = simulate(path, {"x": x.numpy()}, "--grad", f"--precision={precision}")
                    name = f"{len(theirs) - 1} gradients, {make.__name__}, {exporter}, {precision}"
                    verdicts.agree(name, run, theirs, tolerance)


class Classifier(nn.Module):  # type: ignore[misc]
    """A network whose last dimension has classes, with its mean loss."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: object, labels: Any) -> object:  # noqa: ANN401
        scores = self.network.function(self.network.layers, x)
        return nn.functional.cross_entropy(scores.flatten(0, -2), labels.flatten())


def by_optimiser(model: Any, inputs: tuple[Any, Any], name: str) -> Arrays:  # noqa: ANN401
    """Three steps in f64: their losses, and the weights after them."""
    exact, (x, labels), losses = copy.deepcopy(model).double(), inputs, []
    optimiser = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[name](exact.parameters(), RATE)
    for _ in range(3):
        optimiser.zero_grad()
        loss = exact(x.double() if x.is_floating_point() else x, labels)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    weights = {
        f"trained_{key}": weight.detach().numpy()
        for key, weight in exact.named_parameters()
        # Where a gradient is only rounding, Adam makes a whole step of that.
        if name == "sgd" or not ((weight.grad != 0) & (weight.grad.abs() < 1e-12)).any()
    }
    return {"losses": np.array(losses)} | weights


def training(verdicts: Verdicts) -> None:
    spreads = ["", "--replicas=2", "--stages=3 --micro-batches=2 --recompute"]
    for make in [convolutional, transformer]:
        torch.manual_seed(0)
        network, x = make()
        model, labels = Classifier(network).eval(), torch.randint(10, network(x).shape[:-1])
        inputs = {"x": x.numpy(), "labels": labels.numpy()}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            export(model, (x, labels), path, input_names=list(inputs), **EXPORTERS["opset 20"])
            for optimiser in ["sgd", "adam"]:
                theirs = by_optimiser(model, (x, labels), optimiser)
                flags = [f"--train={optimiser}", "--steps=3", f"--learning-rate={RATE}"]
                for spread in spreads:
                    run = simulate(path, inputs, "--machine=pod4", *flags, *spread.split())
                    name = f"{len(theirs) - 1} weights, {make.__name__}, {optimiser} {spread}"
                    verdicts.agree(name, run, theirs, GRADIENT_TOLERANCES["f32"])


if __name__ == "__main__":
    if sys.argv[1:] == ["--update"]:
        update_small_exports()
    else:
        run_checks([resnet, exports, gradients, training, ties])
