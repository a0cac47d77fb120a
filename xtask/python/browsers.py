"""Opens pages in headless Chromium and Firefox, and reads what they show."""

import atexit
import functools
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from driver import command
from peers import Verdicts, cache
from playwright.sync_api import Browser, Page, Playwright, sync_playwright

# What each is called on the path. A variable of its name in capitals comes first.
PROGRAMS = {
    "chromium": ["chromium", "chromium-browser", "google-chrome"],
    "firefox": ["firefox-esr", "firefox"],
}

# Whether each thing that should hold of a page does.
Held = dict[str, bool]


@functools.cache
def playwright() -> Playwright:
    started = sync_playwright().start()
    atexit.register(started.stop)
    return started


@functools.cache
def browser(name: str) -> Browser:
    names = [os.environ.get(name.upper(), ""), *PROGRAMS[name]]
    path = next(filter(None, map(shutil.which, names)), None)
    if not path:
        sys.exit(f"this needs {name}: `apt-get install {names[1]}`, or set ${name.upper()}")
    # That channel drives a stock Firefox, over WebDriver BiDi.
    channel = "moz-firefox" if name == "firefox" else None
    return getattr(playwright(), name).launch(executable_path=path, channel=channel)  # type: ignore[no-any-return]


def report(name: str, *arguments: str | Path) -> tuple[Path, dict[str, Any]]:
    """A command's page, and its result, whether or not it succeeds."""
    path = (cache().parent / "pages" / f"{name}.html").resolve()
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    done = subprocess.run(command(*arguments, f"--report={path}"), capture_output=True, check=False)
    return path, json.loads(done.stdout)


def in_each_browser(
    verdicts: Verdicts,
    path: Path,
    check: Callable[[Page], Held],
    size: tuple[int, int] = (1280, 800),
) -> None:
    """Holds the page to `check`, and to no error, no dialog and no request."""
    for name in PROGRAMS:
        page = browser(name).new_page(viewport={"width": size[0], "height": size[1]})
        faults = faults_of(page, path)
        page.goto(path.as_uri())
        page.wait_for_selector(".card")
        held = check(page)
        page.close()
        failed = [what for what, is_met in held.items() if not is_met] + faults
        verdicts.hold(f"{path.stem} in {name}: {len(held)} checks", not failed, failed)


def faults_of(page: Page, path: Path) -> list[str]:
    """A list that grows as they happen."""
    faults: list[str] = []
    own = (path.as_uri(), "data:")
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("dialog", lambda dialog: faults.append("a dialog opened"))
    page.on("request", lambda x: None if x.url.startswith(own) else faults.append(x.url))
    return faults


def picture(page: Page, name: str) -> None:
    settle(page)
    engine = "firefox" if "Firefox" in page.evaluate("navigator.userAgent") else "chromium"
    page.screenshot(path=cache().parent / "pages" / f"{name}-{engine}.png")


def text(page: Page, selector: str) -> str:
    settle(page)
    return page.inner_text(selector)


def numbers(page: Page, selector: str) -> list[int]:
    found = re.findall(r"\d[\d,]*", text(page, selector))
    return [int(digits.replace(",", "")) for digits in found]


def point(page: Page, selector: str, across: float, down: float) -> tuple[float, float]:
    """A place in an element: pixels from its top or its left, or if below 1 a share of its size."""
    page.locator(selector).scroll_into_view_if_needed()
    box = page.locator(selector).bounding_box()
    assert box
    x, y = (at * box[side] if at < 1 else at for at, side in [(across, "width"), (down, "height")])  # type: ignore[literal-required]
    return round(box["x"] + x), round(box["y"] + y)


def back(page: Page) -> None:
    page.evaluate(
        "new Promise((done) => (addEventListener('popstate', () => done()), history.back()))"
    )


def reload(page: Page) -> None:
    page.reload()
    page.wait_for_selector(".card")


def settle(page: Page) -> None:
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def colours_in(page: Page, selector: str) -> int:
    """Reads a copy, since reading the canvas itself gets a warning on the console."""
    script = """(canvas) => {
        const pen = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
        pen.drawImage(canvas, 0, 0);
        const { data } = pen.getImageData(0, 0, canvas.width, canvas.height);
        return new Set(new Uint32Array(data.buffer).filter(Boolean)).size;
    }"""
    return int(page.eval_on_selector(selector, script))
