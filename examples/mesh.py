"""Writes mesh.npz for conjugate_gradients.toml, and prints the solution that its test expects.

It needs NumPy and SciPy. The cells are the triangles of a Delaunay mesh that is finer towards
one corner, and are dealt to the tiles by recursive bisection.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial import Delaunay

POINTS, TILES = 3000, 1472
LAYERS, SHIFT, WELLS = 2, 0.1, [7, 1900, 4242]


def bisect(centres: NDArray[np.float64], tiles: int) -> NDArray[np.int64]:
    """A tile for each cell, such that tiles with near numbers have near cells."""
    owner = np.zeros(len(centres), dtype=np.int64)
    if tiles > 1:
        order = np.argsort(centres[:, np.ptp(centres, axis=0).argmax()], kind="stable")
        half = tiles // 2
        low, high = np.split(order, [len(order) * half // tiles])
        owner[low] = bisect(centres[low], half)
        owner[high] = half + bisect(centres[high], tiles - half)
    return owner


def solve(neighbours: NDArray[np.int64]) -> NDArray[np.float64]:
    """The graph's system, solved directly in f64."""
    at = np.arange(len(neighbours) * LAYERS).reshape(-1, LAYERS)
    padded = np.pad(at, [(0, 0), (1, 1)], mode="edge")
    around = [*(at[side] for side in neighbours.T), padded[:, :-2], padded[:, 2:]]
    matrix = (len(around) + SHIFT) * sparse.identity(at.size)
    for other in around:
        matrix -= sparse.coo_matrix((np.ones(at.size), (at.ravel(), other.ravel())), matrix.shape)
    sources = np.zeros(at.shape)
    sources[WELLS, 0] = 1
    return np.asarray(spsolve(matrix.tocsc(), sources.ravel())).reshape(at.shape)


def main() -> None:
    points = np.random.default_rng(1).random((POINTS, 2)) ** 1.5
    mesh = Delaunay(points)
    # A cell on the boundary is its own neighbour there, so nothing flows out.
    neighbours = np.where(mesh.neighbors < 0, np.arange(mesh.nsimplex)[:, None], mesh.neighbors)
    owner = bisect(points[mesh.simplices].mean(axis=1), TILES)
    np.savez_compressed(
        Path(__file__).with_suffix(".npz"),
        owner=owner.astype(np.uint16),
        neighbours=neighbours.astype(np.uint16),
    )
    print(solve(neighbours)[WELLS].round(8).tolist())


if __name__ == "__main__":
    main()
