"""Runs the test cases in the onnx wheel, and holds the verdicts to the checked-in list.

With `--update`, it rewrites that list and the manual's table of ops. A case that gives a wrong
value, or any error but `unsupported`, fails the check even then.
"""

import difflib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from driver import command
from onnx import TensorProto, numpy_helper

CASES = Path(onnx.__file__).parent / "backend/test/data"
SUITES = ["node", "simple", "pytorch-converted", "pytorch-operator"]
LIST = Path("tests/onnx/conformance.txt")
MANUAL = Path("docs/onnx.md")
GENERATED = re.compile(r"(?<=<!-- conformance -->\n).*(?=<!-- end -->)", re.DOTALL)

# Those of ONNX's own runner.
TOLERANCES = {"rtol": 1e-3, "atol": 1e-7}
LEAST_PASSING = 0.97
TIMEOUT_SECONDS = 120
# The values are what is judged, and one pooling case has windows too large for a tile.
FLAGS = ["--threads=1", "--allow-oom"]
TABLE_COLUMNS = 4

OPS = frozenset(
    """Abs Add And ArgMax ArgMin AveragePool BatchNormalization Cast CastLike Ceil Clip Concat
    Constant ConstantOfShape Conv ConvTranspose Cos Div Dropout Elu Equal Erf Exp Expand Flatten
    Floor Gather Gelu Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GroupNormalization
    HardSigmoid HardSwish Identity InstanceNormalization IsInf IsNaN LayerNormalization LeakyRelu
    Less LessOrEqual Log LogSoftmax LRN MatMul Max MaxPool Mean Min Mod Mul Neg Not Or Pad Pow PRelu
    Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare Relu Reshape RMSNormalization Round Shape Sigmoid Sign Sin
    Size Slice Softmax Softplus Split Sqrt Squeeze Sub Sum Tanh Tile Transpose Trilu Unsqueeze Where
    Xor""".split()
)
TYPES = frozenset(
    TensorProto.DataType.Value(name)
    for name in "FLOAT FLOAT16 INT64 INT32 UINT32 INT16 UINT16 INT8 UINT8 BOOL".split()
)


@dataclass
class Case:
    name: str
    ops: set[str]
    is_in_scope: bool
    """Whether it is a node test of nothing but our ops, with inputs and outputs of our types."""
    verdict: str


def run_case(folder: Path) -> Case:
    graph = onnx.load(folder / "model.onnx").graph
    ops = {node.op_type for node in graph.node}
    types = {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}
    suite = folder.parent.name
    verdicts = {judge(graph, data) for data in sorted(folder.glob("test_data_set_*"))}
    verdict = min(verdicts - {"pass"}, default="pass") if verdicts else "WRONG: it has no data"
    is_in_scope = suite == "node" and ops <= OPS and types <= TYPES
    return Case(f"{suite}/{folder.name}", ops, is_in_scope, verdict)


def judge(graph: onnx.GraphProto, data: Path) -> str:
    weights = {weight.name for weight in graph.initializer}
    names = [value.name for value in graph.input if value.name not in weights]
    inputs = [f"--input={name}={data}/input_{place}.pb" for place, name in enumerate(names)]
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "out.npz")
        line = command("run", data.with_name("model.onnx"), *inputs, "--out", saved, *FLAGS)
        done = subprocess.run(line, capture_output=True, timeout=TIMEOUT_SECONDS, check=False)
        if done.returncode == 0:
            with np.load(saved) as outputs:
                return compare(graph, data, dict(outputs))
    if done.returncode not in (1, 2):
        return f"WRONG: it ended with {done.returncode}: {done.stderr.decode()}"
    error = next(x for x in json.loads(done.stdout)["diagnostics"] if x["severity"] == "error")
    if error["code"] != "unsupported":
        return f"WRONG: {error['code']}: {error['message']}"
    return "unsupported: " + str(error["message"]).rsplit(": ", 1)[-1]


def compare(graph: onnx.GraphProto, data: Path, outputs: dict[str, np.ndarray]) -> str:
    if set(outputs) != {value.name for value in graph.output}:
        return f"WRONG: the outputs are {sorted(outputs)}"
    for place, value in enumerate(graph.output):
        ours = outputs[value.name]
        theirs = numpy_helper.to_array(onnx.load_tensor(data / f"output_{place}.pb"))
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return f"WRONG: {ours.dtype} {ours.shape}, not {theirs.dtype} {theirs.shape}"
        if ours.dtype.kind == "f":
            rtol, atol = TOLERANCES["rtol"], TOLERANCES["atol"]
            agree = np.isclose(ours.astype(float), theirs.astype(float), rtol, atol, equal_nan=True)
        else:
            agree = ours == theirs
        if not agree.all():
            return f"WRONG: `{value.name}` has {ours[~agree][:3]}, not {theirs[~agree][:3]}"
    return "pass"


def passing(cases: list[Case]) -> int:
    return sum(case.verdict == "pass" for case in cases)


def summary(cases: list[Case]) -> str:
    in_scope = [case for case in cases if case.is_in_scope]
    refused = sum(case.verdict.startswith("unsupported") for case in cases)
    return (
        f"Of the {len(in_scope):,} node tests in onnx {onnx.__version__} that use only these ops"
        f" and the device's types, {passing(in_scope):,} pass"
        f" ({100 * passing(in_scope) / len(in_scope):.1f} %).\nOf all its {len(cases):,} cases,"
        f" {passing(cases):,} pass and {refused:,} say `unsupported`.\n"
    )


def table(cases: list[Case]) -> str:
    """Each op, with the cases in scope that use it."""
    users = defaultdict(list)
    for case in cases:
        for op in case.ops if case.is_in_scope else ():
            users[op].append(case)
    cells = [
        f"{op} | {passing(users[op])} of {len(users[op])}" for op in sorted(OPS, key=str.lower)
    ]
    height = -(-len(cells) // TABLE_COLUMNS)
    cells += ["|"] * (height * TABLE_COLUMNS - len(cells))
    rows = [["Op | Pass"] * TABLE_COLUMNS, ["--- | ---:"] * TABLE_COLUMNS]
    rows += [cells[row::height] for row in range(height)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main() -> None:
    folders = [path.parent for x in SUITES for path in sorted((CASES / x).glob("*/model.onnx"))]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        cases = list(pool.map(run_case, folders))
    print(summary(cases), end="")

    faults = [f"{case.name}: {case.verdict}" for case in cases if case.verdict.startswith("WRONG")]
    in_scope = [case for case in cases if case.is_in_scope]
    if passing(in_scope) < LEAST_PASSING * len(in_scope):
        faults.append(f"fewer than {LEAST_PASSING:.0%} pass")
    unlisted = {op for case in cases if case.verdict == "pass" for op in case.ops} - OPS
    faults += [f"{op} passes, but is not among the ops of {__file__}" for op in sorted(unlisted)]

    generated = f"{table(cases)}\n{summary(cases)}"
    wanted = {
        LIST: "".join(f"{case.name}  {case.verdict}\n" for case in cases),
        MANUAL: GENERATED.sub(lambda _: generated, MANUAL.read_text("utf-8")),
    }
    for path, text in wanted.items():
        if "--update" in sys.argv:
            path.write_text(text, "utf-8")
        elif (old := path.read_text("utf-8")) != text:
            print(*difflib.unified_diff(old.splitlines(), text.splitlines(), n=0), sep="\n")
            faults.append(f"{path} differs: if that is right, run again with `--update`")
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
