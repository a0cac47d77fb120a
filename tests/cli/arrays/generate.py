"""Writes this folder's files with NumPy and safetensors, so that our readers face the real thing.

Unless its name says otherwise, each array holds [[0, 1, 2], [3, 4, 5]].
"""

import contextlib
import json
import struct
import zipfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

here = Path(__file__).parent
x = np.arange(6).reshape(2, 3)
codes = [
    "<f2",
    "<f4",
    "<f8",
    ">f2",
    ">f4",
    ">f8",
    "i1",
    "u1",
    ">i2",
    "<u2",
    ">i4",
    "<u4",
    "<i8",
    ">u8",
]
every_type = {
    code.replace("<", "little_").replace(">", "big_"): x.astype(code) for code in codes
}
every_type["fortran"] = np.asfortranarray(x.astype("f4"))
np.savez_compressed(here / "every_type.npz", **every_type)
np.savez(here / "stored.npz", x=x.astype("f4"), spare=np.array([{}], dtype=object))
np.save(here / "f32.npy", x.astype("f4"))
np.save(
    here / "fortran_2x3x4.npy",
    np.asfortranarray(np.arange(24, dtype=">i2").reshape(2, 3, 4)),
)
np.save(here / "scalar_7.npy", np.int64(7))
np.save(here / "past_i32.npy", x + 2**31 - 3)
np.save(here / "pickled.npy", np.array([{}], dtype=object))
np.save(here / "complex.npy", x.astype("c8"))
with open(here / "version_3.npy", "wb") as file:
    np.lib.format.write_array(file, x.astype("f8"), version=(3, 0))
save_file({"x": x.astype("f2")}, here / "f16.safetensors", metadata={"format": "np"})
save_file(
    {name: np.ascontiguousarray(array) for name, array in every_type.items()},
    here / "every_type.safetensors",
)
np.save(here / "pickled_field.npy", np.zeros(1, dtype=[("a", "f4"), ("b", object)]))
np.savez(here / "unicode.npz", **{"größe/权重": x})
for name, member, method in [
    ("no_suffix.npz", "x", zipfile.ZIP_DEFLATED),
    ("bzip2.npz", "x.npy", zipfile.ZIP_BZIP2),
]:
    with zipfile.ZipFile(here / name, "w") as archive:
        archive.writestr(zipfile.ZipInfo(member), (here / "f32.npy").read_bytes(), method)
        archive.writestr(zipfile.ZipInfo("notes.pkl"), b"")
    assert np.array_equal(np.load(here / name)["x"], x)

# NumPy has no bfloat16: it is the upper half of an f32.
header = json.dumps(
    {"x": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]}}
).encode()
halves = (x.astype("<f4").view("<u4") >> 16).astype("<u2")
(here / "bf16.safetensors").write_bytes(
    struct.pack("<Q", len(header)) + header + halves.tobytes()
)

# Ways to index [2, 3, 4] of 0 to 23, each with the shape and the values that it gives.
cube, random = np.arange(24).reshape(2, 3, 4), np.random.default_rng(0)
subscripts = ["1", "-1", ":", "::-1", "1:", "...", "None", "[1]", "[0, 1, -1]", "[1, -2, 1]"]
subscripts += ["[[0], [1]]", "[[1, 0, 1], [0, 1, 1]]", "[False, True]", "[True, False, True]"]
cuts = {
    "[[]]",
    "[:, [2, 0]][::-1, :, [3, 1, 2]].transpose()[[0, 2]]",
    ".flatten()[[5, 6, 7, 2]][::2]",
}
cuts |= {
    "[[[True, False, True], [False, False, True]], 1:]",
    "[:, [1, 2, 0]].reshape(3, 8)[:, 1::3]",
}
while len(cuts) < 120:
    cut = f"[{', '.join(random.choice(subscripts, random.integers(1, 5)))}]"
    with contextlib.suppress(IndexError):
        eval("cube" + cut)
        cuts |= {cut} if "[" in cut[1:] else set()
with open(here / "indexing.jsonl", "w") as file:
    for cut in sorted(cuts):
        picked = eval("cube" + cut)
        print(json.dumps([cut, picked.shape, picked.ravel().tolist()]), file=file)
