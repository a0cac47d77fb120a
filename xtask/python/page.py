"""Drives the pages and opens traces in headless Chromium, and tries the schema on the examples."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jsonschema  # type: ignore[import-untyped]
from driver import command, ipusim
from models import LIGHT
from peers import Verdicts, cache, run_checks
from playwright.sync_api import Page, sync_playwright

TABS = ["summary", "timeline", "memory", "layouts", "steps"]
KINDS = ["compute", "exchange", "sync", "host"]
MOST_BYTES = 10_000_000
HOSTILE = "</script><img src=x onerror=alert(1)><!--"


def chromium() -> str:
    names = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    found = next(filter(None, map(shutil.which, names)), None)
    return found or sys.exit("this needs Chromium: `apt-get install chromium`, or set $CHROMIUM")


@contextmanager
def opened(path: Path, verdicts: Verdicts, name: str) -> Iterator[Page]:
    """Holds the page to no error, no dialog and no request while it is open."""
    faults: list[str] = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium())
        page = browser.new_page(viewport={"width": 1400, "height": 820})
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("dialog", lambda dialog: faults.append("a dialog opened"))
        page.on("request", lambda x: None if x.url == path.as_uri() else faults.append(x.url))
        page.goto(path.as_uri())
        page.wait_for_selector(".card")
        yield page
        browser.close()
    verdicts.hold(f"{name}: no console error or request", not faults, faults)


def settle(page: Page) -> None:
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def number(page: Page, selector: str) -> int:
    return int(re.sub(r"\D", "", page.inner_text(selector)))


def colours_in(page: Page, selector: str) -> int:
    """Reads a copy, since reading the canvas itself gets a warning on the console."""
    script = """(canvas) => {
        const pen = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
        pen.drawImage(canvas, 0, 0);
        const { data } = pen.getImageData(0, 0, canvas.width, canvas.height);
        return new Set(new Uint32Array(data.buffer).filter(Boolean)).size;
    }"""
    return int(page.eval_on_selector(selector, script))


def words(text: str) -> list[str]:
    return sorted(re.findall(r"\w+", text))


def check_timeline(page: Page, graph: list[str], result: dict[str, Any]) -> dict[str, bool]:
    page.click("#tab-timeline")
    settle(page)
    whole, box = page.inner_text("#range"), page.locator("#timeline").bounding_box()
    assert box
    page.mouse.move(box["x"] + box["width"] * 0.4, box["y"] + 60)
    start = time.perf_counter()
    page.mouse.wheel(0, -300)
    page.wait_for_function(
        "(whole) => document.getElementById('range').innerText !== whole", arg=whole
    )
    print(f"        zooming took {1e3 * (time.perf_counter() - start):.0f} ms")
    page.mouse.down()
    page.mouse.up()
    name, kind = page.inner_text("#step-name"), page.inner_text("#step-kind")
    told = subprocess.run(command("explain", *graph, name)[:-1], capture_output=True, check=False)
    blocks = re.split(r"^(\S.*)\n", told.stdout.decode(), flags=re.MULTILINE)
    bodies = [
        body
        for title, body in zip(blocks[1::2], blocks[2::2], strict=True)
        if title == f"{name} ({kind})"
    ]
    shown = words(page.inner_text("#explanation"))
    page.keyboard.press("Escape")
    page.click("#zoom-all")
    settle(page)
    return {
        "the timeline spans the run": f"0 to {result['cycles']['total']:,}," in whole,
        "a click shows what `explain` does": shown in map(words, bodies),
        "it zooms out again": page.inner_text("#range") == whole,
    }


def check_profile(verdicts: Verdicts, name: str, graph: list[str]) -> None:
    """Leaves a picture of each view beside the page."""
    path = (cache().parent / "pages" / f"{name}.html").resolve()
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    done = subprocess.run(
        command("estimate", *graph, "--per-tile", f"--report={path}"),
        capture_output=True,
        check=False,
    )
    result = json.loads(done.stdout)
    cycles, memory, steps = result["cycles"], result["memory"], result["steps"]
    verdicts.hold(f"{name}: size", path.stat().st_size < MOST_BYTES, f"{path.stat().st_size:,}")
    with opened(path, verdicts, name) as page:
        fullest = 100 * memory["max_tile_bytes"] / result["machine"]["bytes_per_tile"]
        held = {
            "total": number(page, "#total-cycles") == cycles["total"],
            "kinds": all(
                number(page, f"#cycles-{kind}") == cycles[kind] for kind in KINDS if cycles[kind]
            ),
            "fullest tile": page.inner_text("#fullest-tile") == f"{fullest:.1f}%",
            "a misfit is a finding": ("is over its memory" in page.inner_text("main"))
            != memory["fits"],
            **check_timeline(page, graph, result),
        }

        page.click("#tab-memory")
        page.select_option("#memory-scope", index=1)
        box = page.locator("#memory-by-step").bounding_box()
        assert box
        page.mouse.click(box["x"] + box["width"] - 18, box["y"] + 100)
        alive = (
            page.inner_text("#alive h2").removeprefix("Alive in "),
            number(page, "#alive-bytes"),
        )
        held["live bytes"] = alive in [(step["name"], step["live_bytes"]) for step in steps]
        page.click("#alive tr[tabindex]")
        held["a live tensor leads to its layout"] = page.is_visible("#layout-facts")

        page.click("#tab-steps")
        column = "#tree tbody td:nth-child(3)"
        tops = [int(text.replace(",", "")) for text in page.locator(column).all_inner_texts()]
        held["the tree adds up, in order"] = (
            sum(tops) == cycles["total"] and tops == sorted(tops)[::-1]
        )
        page.click("#sort-cycles")
        held["it sorts the other way"] = page.locator(column).first.inner_text() == f"{tops[-1]:,}"
        page.click("#sort-cycles")
        page.click("#open-all")
        held["it has every step"] = page.locator("#tree .swatch").count() == len(steps)

        backgrounds = set()
        for theme in ("light", "dark"):
            for tab in TABS:
                page.click(f"#tab-{tab}")
                settle(page)
                page.screenshot(path=path.with_name(f"{name}-{tab}-{theme}.png"))
                drawn = [x.get_attribute("id") for x in page.locator("main canvas").all()]
                held[f"{tab} is drawn, {theme}"] = all(colours_in(page, f"#{x}") > 0 for x in drawn)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
            page.click("#theme")
        held["two themes"] = len(backgrounds) == 2
        held["names are text"] = page.locator("img").count() == 0
    failed = [what for what, is_met in held.items() if not is_met]
    verdicts.hold(f"{name}: {len(held)} checks", not failed, failed)


def small(verdicts: Verdicts) -> None:
    check_profile(verdicts, "small", ["examples/bad_layout.toml"])


def resnet(verdicts: Verdicts) -> None:
    check_profile(verdicts, "resnet", [str(LIGHT / "light_resnet50.onnx")])


def misfit(verdicts: Verdicts) -> None:
    """It has hostile names and a long loop, and does not fit."""
    step = {"op": "map", "name": HOSTILE, "in": f"'{HOSTILE}'", "out": "y", "expr": "_1 * 2"}
    graph = {
        "version": 1,
        "tensors": {HOSTILE: {"type": "f32", "shape": [200_000], "map": {"tile": 3}}},
        "program": [
            {"op": "repeat", "times": 400, "body": [step, {"op": "stream_out", "in": "y"}]}
        ],
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "g.json").write_text(json.dumps(graph))
        check_profile(verdicts, "misfit", [str(Path(folder, "g.json"))])


def sweep(verdicts: Verdicts) -> None:
    path = (cache().parent / "pages/sweep.html").resolve()
    path.parent.mkdir(exist_ok=True)
    keys = ["--vary=machine=gc2,gc200", "--vary=tiles_per_ipu=0,4,16,64,256,1024"]
    points = ipusim("sweep", "examples/norm_statistics.toml", *keys, f"--report={path}").result[
        "points"
    ]
    with opened(path, verdicts, "sweep") as page:
        settle(page)
        page.screenshot(path=path.with_suffix(".png"))
        shown = page.locator("#points tbody td:nth-child(3)").all_inner_texts()
        wanted = [f"{point['cycles']:,}" if point["cycles"] else "" for point in points]
        verdicts.hold("sweep: the points", shown == wanted, shown)
        page.select_option("#key", "machine")
        lines = page.locator("#lines .swatch").count()
        verdicts.hold("sweep: the plot", lines == 5 and colours_in(page, "#plot") > 5, lines)


def trace(verdicts: Verdicts) -> None:
    """Reads traces with the importer of DevTools' Performance panel."""
    script = """async (text) => {
        const { TraceModel } = await import("devtools://devtools/bundled/models/trace/trace.js");
        const model = TraceModel.Model.createWithAllHandlers();
        await model.parse(JSON.parse(text).traceEvents);
        const processes = [...model.parsedTrace().data.Renderer.processes.values()];
        const slices = ({ tree }) => [...tree.roots].map((node) => node.entry);
        const threads = processes.flatMap((process) => [...process.threads.values()]);
        return JSON.stringify(Object.fromEntries(threads.map((x) => [x.name, slices(x)])));
    }"""
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        page = playwright.chromium.launch(executable_path=chromium()).new_page()
        page.goto("devtools://devtools/bundled/trace_app.html")
        path = Path(folder, "trace.json")
        graphs = ["train.toml --param=steps=3", "batch_norm_replicas.toml", "convnet.onnx"]
        for graph, *flags in map(str.split, graphs):
            result = ipusim("estimate", f"examples/{graph}", *flags, f"--trace={path}").result
            tracks = json.loads(page.evaluate(script, path.read_text()))
            # One that overlaps another is dropped or nested, and so is no root.
            written = sum(x.get("dur", 0) > 0 for x in json.loads(path.read_text())["traceEvents"])
            shown = sum(x["dur"] > 0 for slices in tracks.values() for x in slices)
            verdicts.hold(f"trace of {graph}: {written} slices", shown == written, shown)

            hertz = result["machine"]["clock_hz"]
            ours: Counter[tuple[str, str]] = Counter()
            for step in result["steps"]:
                ours[step["name"], step["kind"]] += step["cycles"]
            theirs: Counter[tuple[str, str]] = Counter()
            for event in tracks["Steps"]:
                theirs[event["name"], event["cat"]] += event["args"]["cycles"]
            off = max(
                abs(x["dur"] * 1e3 - x["args"]["cycles"] / hertz * 1e9) for x in tracks["Steps"]
            )
            verdicts.hold(f"trace of {graph}: steps", ours == theirs and off <= 1, f"±{off:.2f} ns")


def schema(verdicts: Verdicts) -> None:
    described = ipusim("schema").result
    jsonschema.Draft7Validator.check_schema(described)
    validator = jsonschema.Draft7Validator(described)
    texts = {str(path): path.read_text() for path in Path("examples").rglob("*.toml")}
    for page in Path("docs").glob("*.md"):
        blocks = re.findall(r"```toml(.*)\n((?s:.*?))```", page.read_text())
        texts |= {f"{page}{name}": text for name, text in blocks if "wrong" not in name}
    graphs = {name: tomllib.loads(text) for name, text in texts.items() if "version = 1" in text}
    graphs = {name: graph for name, graph in graphs.items() if "program" in graph}
    refused = [name for name, graph in graphs.items() if not validator.is_valid(graph)]
    verdicts.hold(f"the schema takes {len(graphs)} graphs", bool(graphs) and not refused, refused)
    wrong: list[dict[str, object]] = [
        {"tensor": {}},
        {"tensors": {"x": {"type": "f64", "shape": []}}},
        {"program": [{"op": "reduce", "in": "x", "out": "y", "dim": [0]}]},
        {"program": [{"op": "repeat", "times": 2, "body": [{"op": "jump"}]}]},
    ]
    taken = [graph for graph in wrong if validator.is_valid({"version": 1, **graph})]
    verdicts.hold("it refuses mistakes", not taken, taken)


if __name__ == "__main__":
    run_checks([small, resnet, misfit, sweep, trace, schema])
