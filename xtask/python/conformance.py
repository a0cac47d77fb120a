"""Runs the test cases in the onnx wheel, and holds the verdicts to the checked-in list.

With `--update`, it rewrites that list and the manual's table of ops. A case that gives a wrong
value, or any error but `unsupported`, fails the check even then. Other arguments are parts of
the names of cases: only those are run, and their verdicts are printed.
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
TABLE = Path("crates/onnx/src/import/table.rs")
MANUAL = Path("docs/onnx.md")
GENERATED = re.compile(r"(?<=<!-- conformance -->\n).*(?=<!-- end -->)", re.DOTALL)

# Those of ONNX's own runner.
TOLERANCES = {"rtol": 1e-3, "atol": 1e-7}
LEAST_PASSING = 0.97
LEAST_NODE_TESTS = 1200
TIMEOUT_SECONDS = 120
# The values are what is judged, and one pooling case has windows too large for a tile.
FLAGS = ["--threads=1", "--allow-oom"]
TABLE_COLUMNS = 4

OPS = frozenset(re.findall(r'^ +"(?:[a-z.]+\.)?(\w+)" =>', TABLE.read_text("utf-8"), re.MULTILINE))
# Their expected values are draws from NumPy's generator, which no other can repeat.
RANDOM = re.compile(r"test_(bernoulli|training_dropout(?!_zero))")
# Their expected values have the rounding errors of NumPy's transform where the truth is 0, and
# those are past ONNX's tolerance. They are held to this one, and are not counted as passing.
NOISY, NOISE = re.compile(r"test_dft_inverse"), 1e-6
# The host sees them as float32.
EIGHT_BIT_FLOATS = frozenset([TensorProto.FLOAT8E4M3FNUZ, TensorProto.FLOAT8E5M2FNUZ])
TYPES = EIGHT_BIT_FLOATS | frozenset(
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


def ops_of(graph: onnx.GraphProto) -> set[str]:
    bodies = [x.g for node in graph.node for x in node.attribute if x.HasField("g")]
    return {node.op_type for node in graph.node}.union(*map(ops_of, bodies))


def run_case(folder: Path) -> Case:
    graph = onnx.load(folder / "model.onnx").graph
    ops = ops_of(graph)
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
        if value.type.tensor_type.elem_type in EIGHT_BIT_FLOATS:
            theirs = theirs.astype(np.float32)
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return f"WRONG: {ours.dtype} {ours.shape}, not {theirs.dtype} {theirs.shape}"
        if RANDOM.match(data.parent.name):
            return "random: its type and shape are right"
        if ours.dtype.kind == "f":
            rtol, atol = TOLERANCES["rtol"], TOLERANCES["atol"]
            agree = np.isclose(ours.astype(float), theirs.astype(float), rtol, atol, equal_nan=True)
        else:
            agree = ours == theirs
        if not agree.all() and NOISY.match(data.parent.name):
            if np.allclose(ours, theirs, TOLERANCES["rtol"], NOISE):
                return f"near: within {NOISE} of an expected value that has rounding errors"
        if not agree.all():
            return f"WRONG: `{value.name}` has {ours[~agree][:3]}, not {theirs[~agree][:3]}"
    return "pass"


def passing(cases: list[Case]) -> int:
    return sum(case.verdict == "pass" for case in cases)


def summary(cases: list[Case]) -> str:
    in_scope = [case for case in cases if case.is_in_scope]
    refused = sum(case.verdict.startswith("unsupported") for case in cases)
    drawn, near = (sum(case.verdict.startswith(x) for case in cases) for x in ("random", "near"))
    return (
        f"Of the {len(in_scope):,} node tests in onnx {onnx.__version__} that use only these ops"
        f" and the device's types, {passing(in_scope):,} pass"
        f" ({100 * passing(in_scope) / len(in_scope):.1f} %).\nOf all its {len(cases):,} cases,"
        f" {passing(cases):,} pass, and {refused:,} say `unsupported`. {drawn} draw random numbers"
        f" and cannot be compared, and {near} expect NumPy's rounding errors.\n"
    )


def table(cases: list[Case]) -> str:
    """Each op, with the cases in scope that use it."""
    users = defaultdict(list)
    for case in cases:
        for op in case.ops if case.is_in_scope else ():
            users[op].append(case)
    counts = {op: f"{passing(cases)} of {len(cases)}" for op, cases in users.items()}
    cells = [f"{op} | {counts.get(op, 'no case')}" for op in sorted(OPS, key=str.lower)]
    height = -(-len(cells) // TABLE_COLUMNS)
    cells += ["|"] * (height * TABLE_COLUMNS - len(cells))
    rows = [["Op | Pass"] * TABLE_COLUMNS, ["--- | ---:"] * TABLE_COLUMNS]
    rows += [cells[row::height] for row in range(height)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main() -> None:
    folders = [path.parent for x in SUITES for path in sorted((CASES / x).glob("*/model.onnx"))]
    parts = [part for part in sys.argv[1:] if part != "--update"]
    folders = [x for x in folders if not parts or any(part in x.name for part in parts)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        cases = list(pool.map(run_case, folders))
    if parts:
        print(*(f"{case.name}  {case.verdict}" for case in cases), sep="\n")
        sys.exit(not cases or any(case.verdict.startswith("WRONG") for case in cases))
    print(summary(cases), end="")

    faults = [f"{case.name}: {case.verdict}" for case in cases if case.verdict.startswith("WRONG")]
    in_scope = [case for case in cases if case.is_in_scope]
    if passing(in_scope) < LEAST_PASSING * len(in_scope):
        faults.append(f"fewer than {LEAST_PASSING:.0%} pass")
    if passing(in_scope) < LEAST_NODE_TESTS:
        faults.append(f"fewer than {LEAST_NODE_TESTS:,} node tests pass")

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
