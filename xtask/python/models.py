"""Real networks against onnxruntime: MiniLM, the onnx wheel's, and small exports from PyTorch."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from driver import ipusim
from exports import small_exports
from huggingface_hub import hf_hub_download
from nodes import Node
from onnx import TensorProto, helper, numpy_helper
from peers import Arrays, Verdicts, run_checks, simulate, with_onnxruntime
from random_models import random_models
from random_nodes import random_nodes, save
from tokenizers import Tokenizer

F32_TOLERANCE = 1e-3
F16_TOLERANCE = 1e-2

MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "Each tile has its own memory, and data crosses between tiles only in an exchange. " * 6,
    "A short sentence is mostly padding.",
]

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
LIGHT_NETWORKS = 9
LIGHT_COMPARED = ["squeezenet", "shufflenet", "inception_v1", "inception_v2", "densenet121"]


def minilm_model() -> Path:
    return Path(hf_hub_download(MINILM, "onnx/model.onnx"))


def minilm_inputs(sentences: list[str]) -> Arrays:
    """The tokenizer's file pads each sentence to 128 tokens."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json")).compile()
    ids = np.array([tokenizer.encode(sentence).ids for sentence in sentences], np.int64)
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}


def minilm(verdicts: Verdicts) -> None:
    model, inputs = minilm_model(), minilm_inputs(SENTENCES)
    theirs = with_onnxruntime(model, inputs)
    verdicts.agree("MiniLM", simulate(model, inputs), theirs, F32_TOLERANCE)
    half = simulate(model, inputs, "--precision=f16")
    verdicts.agree("MiniLM in f16", half, theirs, F16_TOLERANCE)


def quantised(verdicts: Verdicts) -> None:
    """The last bit of a float can move an activation by a whole step, which then spreads. So two
    runtimes agree only as well as the model's own rounding lets either agree with the floats."""
    model = Path(hf_hub_download(MINILM, "onnx/model_quantized.onnx"))
    inputs, name = minilm_inputs(SENTENCES), "last_hidden_state"
    ours, theirs = simulate(model, inputs).outputs, with_onnxruntime(model, inputs)
    exact, is_word = with_onnxruntime(minilm_model(), inputs), inputs["attention_mask"] > 0
    apart, our_error, rounding = (
        np.sqrt(np.mean((a[name] - b[name])[is_word] ** 2))
        for a, b in [(ours, theirs), (ours, exact), (theirs, exact)]
    )
    figures = (
        f"in root mean square, {apart:.3f} from onnxruntime and {our_error:.3f} from the model in"
        f" floats, from which onnxruntime is {rounding:.3f}"
    )
    verdicts.hold("quantised MiniLM", max(apart, our_error) <= 1.1 * rounding, figures)


def f8_casts(verdicts: Verdicts) -> None:
    """Of every f16, and of every byte, against ml_dtypes: on the device, and folded."""
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    for code in (TensorProto.FLOAT8E4M3FNUZ, TensorProto.FLOAT8E5M2FNUZ):
        narrow = helper.tensor_dtype_to_np_dtype(code)
        every = np.arange(256, dtype=np.uint8).view(narrow)
        most = np.nanmax(every.astype(np.float16))
        for name, x, to, saturate, wanted in [
            ("from f16", halves, code, 0, halves.astype(narrow)),
            ("saturating", halves, code, 1, halves.clip(-most, most).astype(narrow)),
            ("to f32", every, TensorProto.FLOAT, 1, every),
        ]:
            node = Node("Cast", [x], {"to": to, "saturate": saturate}, opset=24)
            given = {"x0": x.astype(np.float32)}
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "model.onnx")
                save(node, {}, {"x0": x}, path)
                ours = [simulate(path, given).outputs["y0"]]
                save(node, {"x0": x}, {}, path)
                ours.append(simulate(path, {}).outputs["y0"])
            agree = all(np.array_equal(y, wanted.astype(np.float32), equal_nan=True) for y in ours)
            verdicts.hold(f"{narrow} {name}", agree, f"{x.size:,} values")


def with_random_weights(model: onnx.ModelProto, rng: np.random.Generator) -> onnx.ModelProto:
    """A light network fills each weight with one number. These keep the activations near 1."""
    graph = model.graph
    stored = {weight.name: numpy_helper.to_array(weight) for weight in graph.initializer}
    fills = [node for node in graph.node if node.op_type == "ConstantOfShape"]
    shapes = {name: values.shape for name, values in stored.items() if values.dtype == np.float32}
    shapes |= {node.output[0]: tuple(stored.pop(node.input[0])) for node in fills}
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    multiplied = {name for node in nodes if node.op_type == "Mul" for name in node.input}
    factors = {x.input[0] for x in nodes if x.op_type == "Unsqueeze" and x.output[0] in multiplied}
    factors |= {x.input[at] for x in nodes if x.op_type == "BatchNormalization" for at in (1, 4)}
    for name, shape in shapes.items():
        if name in factors:
            values = rng.uniform(0.7, 1.3, shape)
        elif len(shape) > 1:
            values = rng.normal(0, np.sqrt(2 / np.prod([x for x in shape if x > 1][1:])), shape)
        else:
            values = rng.normal(0, 0.1, shape)
        stored[name] = values.astype(np.float32)

    # A softmax can hide errors in all but the top class, so its input is compared too.
    logits = [node.input[0] for node in nodes if node.op_type == "Softmax"]
    outputs = [*graph.output, *map(helper.make_empty_tensor_value_info, logits)]
    used = {name for node in nodes for name in node.input}
    inputs = [value for value in graph.input if value.name in used - stored.keys()]
    weights = [numpy_helper.from_array(values, name) for name, values in stored.items()]
    graph = helper.make_graph(nodes, graph.name, inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=4)


def light(verdicts: Verdicts) -> None:
    paths = sorted(LIGHT.glob("*.onnx"))
    verdicts.hold("the light networks", len(paths) == LIGHT_NETWORKS, f"{len(paths)} found")
    for path in paths:
        result = ipusim("estimate", path, "--allow-oom").result
        cycles, fits = result["cycles"]["total"], result["memory"]["fits"]
        figures = f"{cycles:,} cycles; {'fits' if fits else 'does not fit'}"
        verdicts.hold(f"{path.stem} imports", cycles > 0, figures)
    for name in LIGHT_COMPARED:
        rng = np.random.default_rng(0)
        model = with_random_weights(onnx.load(LIGHT / f"light_{name}.onnx"), rng)
        inputs = {model.graph.input[0].name: rng.standard_normal((1, 3, 224, 224), np.float32)}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            onnx.save(model, path)
            run, theirs = simulate(path, inputs), with_onnxruntime(path, inputs)
        verdicts.agree(f"{name} with random weights", run, theirs, F32_TOLERANCE)


if __name__ == "__main__":
    run_checks([minilm, quantised, light, small_exports, random_models, random_nodes, f8_casts])
