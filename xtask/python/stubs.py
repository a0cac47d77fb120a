"""Writes the Python package's ops.pyi from the registry of ops."""

from pathlib import Path

from ipusim import _registry

if __name__ == "__main__":
    Path(_registry.__file__).with_name("ops.pyi").write_text(_registry.stubs())
