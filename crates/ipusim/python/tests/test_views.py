import numpy as np
import pytest
from conftest import evaluate

import ipusim


def random_key(rng, shape):
    def bound(size):
        return None if rng.random() < 0.3 else int(rng.integers(-size - 2, size + 3))

    key, lists = [], int(rng.integers(1, 4))
    for size in shape[: rng.integers(0, len(shape) + 1)]:
        kind = rng.integers(6) if size else 0
        if kind <= 2:
            key.append(slice(bound(size), bound(size), rng.choice([None, 1, 2, 3, -1, -2])))
        elif kind == 3:
            key.append(rng.integers(-size, size))
        elif kind == 4:
            key.append(rng.integers(-size, size, lists))
        else:
            key += [None, slice(None)]
    if rng.random() < 0.2 and not any(isinstance(x, np.ndarray) for x in key):
        key.append(...)
    return tuple(key)


def test_random_views_are_numpys(g, rng):
    values = np.arange(5 * 7 * 3, dtype=np.int32).reshape(5, 7, 3)
    x = g.tensor("x", "i32", values.shape, init=values, map="linear")
    wanted = {}
    for case in range(200):
        view, array = x, values
        for _ in range(3):
            if rng.random() < 0.7:
                key = random_key(rng, array.shape)
                view, array = view[key], np.asarray(array[key])
            elif rng.random() < 0.5:
                order = rng.permutation(array.ndim)
                view, array = view.transpose(order), array.transpose(order)
            elif array.size:
                view, array = view.reshape(-1, 1), array.reshape(-1, 1)
            assert view.shape == array.shape, view
        g.output(str(case), view)
        wanted[str(case)] = array
    report = g.run()
    for name, array in wanted.items():
        np.testing.assert_array_equal(report[name], array, strict=True)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[1],
        lambda x: x[-1, 1:3],
        lambda x: x[1:100],
        lambda x: x[..., 0],
        lambda x: x[[2, 0, 2]],
        lambda x: x[[]],
        lambda x: x[[[0, 1], [2, 2]], 1:],
        lambda x: x[[0, 2], [3, 1]],
        lambda x: x[np.array([True, False, True])],
        lambda x: x[np.arange(12).reshape(3, 4) % 5 == 0],
        lambda x: x.T.flatten(),
        lambda x: x.reshape((2, 6))[::-1],
        lambda x: x[:1, :1].reshape(()),
        lambda x: list(x)[2],
    ],
)
def test_each_form_of_view(g, view):
    values = np.arange(12, dtype=np.float32).reshape(3, 4)
    x = g.tensor('layer 1/é"', np.float32, (3, 4), init="iota")
    np.testing.assert_array_equal(evaluate(view(x)), view(values), strict=True)


def test_joins_and_broadcasts(g):
    a, b = g.tensor("a", int, (2, 2), init="iota"), g.tensor("b", int, 1, init=9)
    joined = ipusim.concat([a, b.broadcast_to(2, 1)], -1)
    assert (joined.shape, joined.dtype, len(joined), joined.size) == ((2, 3), "i32", 2, 6)
    assert evaluate(joined[::-1]).tolist() == [[2, 3, 9], [0, 1, 9]]


@pytest.mark.parametrize(
    "dtype", ["float32", "float16", "int32", "uint32", "int16", "uint16", "int8", "uint8", "bool"]
)
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 3)])
def test_arrays_come_back_as_they_went(g, rng, dtype, shape):
    values = np.asarray(rng.uniform(0, 100, shape)).astype(dtype)
    x = g.tensor("x", np.dtype(dtype), shape, init=values)
    np.testing.assert_array_equal(evaluate(x), values, strict=True)


def test_any_layout_of_an_array_is_taken(g, rng):
    values = rng.integers(-9, 9, (6, 4))
    g.output("x", g.tensor("x", "f32", (6, 4)))
    spaced = np.repeat(values, 2, axis=1)[:, ::2]
    for given in (values, values.tolist(), np.asfortranarray(values), values.astype(">f8"), spaced):
        np.testing.assert_array_equal(g.run({"x": given})["x"], values)


def test_a_large_array_passes_through_the_pipes(rng):
    values = rng.random((1000, 3001), np.float32)
    x = ipusim.Graph().tensor("x", "f32", values.shape, init=values)
    np.testing.assert_array_equal(evaluate(x), values)
