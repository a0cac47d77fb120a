import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ipusim
from ipusim._process import command

HERE = Path(__file__).parent
# The checkout, or the folder that has copies of its manual and examples.
ROOT = next(folder for folder in HERE.parents if (folder / "docs/python.md").exists())
KERNELS = HERE / "kernels.rs"


def small(**settings):
    return ipusim.Graph(set={"tiles_per_ipu": 16}, **settings)


def cli(*arguments):
    """The command's JSON result."""
    done = subprocess.run([command(), *map(str, arguments), "--json"], stdout=subprocess.PIPE)
    assert done.returncode == 0, done.stdout
    return json.loads(done.stdout)


def this_line():
    return sys._getframe(1).f_lineno


def evaluate(tensor):
    tensor.graph.output("result", tensor)
    return tensor.graph.run()["result"]


@pytest.fixture
def g():
    return small()


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
