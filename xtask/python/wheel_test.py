"""Builds the wheel, and tests it as a user would have it: in a new environment, far from here."""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).parents[2]


def main(profile: str, target: str) -> None:
    wheels = Path(target, "wheels")
    shutil.rmtree(wheels, ignore_errors=True)
    maturin = Path(sys.executable).with_name("maturin")
    subprocess.run([maturin, "build", "--profile", profile, "--out", wheels], check=True)
    (wheel,) = wheels.glob("*.whl")

    with tempfile.TemporaryDirectory(prefix="ipusim wheel ") as name:
        folder = Path(name)
        shutil.copytree(ROOT / "crates/ipusim/python/tests", folder / "tests")
        # The tests read the manual and the examples.
        for part in ("docs", "examples"):
            shutil.copytree(ROOT / part, folder / part)
        shutil.copy(ROOT / "README.md", folder)
        env = {key: x for key, x in os.environ.items() if key not in ("IPUSIM", "PYTHONPATH")}

        def run(*command: str | Path) -> None:
            subprocess.run(command, cwd=folder, env=env, check=True)

        python = folder / "env/bin/python"
        run(sys.executable, "-m", "venv", "env")
        tools = [f"{tool}=={version(tool)}" for tool in ("pytest", "mypy")]
        run(python, "-m", "pip", "install", "--quiet", wheel, *tools)
        run(folder / "env/bin/ipusim", "--version")
        run(python, "-m", "pytest", "--quiet", "tests")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except subprocess.CalledProcessError as error:
        sys.exit(str(error))
