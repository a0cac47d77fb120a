"""Runs the examples in the manual and the README.

A page's `python` blocks are one program, and a `text` block after one is what it prints, where
`...` stands for anything. A `rust` block with a name is a file.
"""

import contextlib
import doctest
import io
import shutil
from pathlib import Path

import pytest
from conftest import ROOT


@pytest.mark.parametrize("page", ["docs/python.md", "README.md"])
def test_the_examples_work(page):
    shutil.copytree(ROOT / "examples", "examples")
    blocks = [block.split("\n", 1) for block in (ROOT / page).read_text().split("\n```")[1::2]]
    names, printed = {"__name__": "__main__"}, None
    for number, (info, body) in enumerate(blocks):
        if info.startswith("rust "):
            Path(info.split()[1]).write_text(body)
        elif info == "python":
            Path(f"example{number}.py").write_text(body)
            with contextlib.redirect_stdout(printed := io.StringIO()):
                exec(compile(body, f"example{number}.py", "exec"), names)
        elif info == "text" and printed:
            checker, flags = doctest.OutputChecker(), doctest.ELLIPSIS
            assert checker.check_output(body + "\n", printed.getvalue(), flags), printed.getvalue()
    assert printed
