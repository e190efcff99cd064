"""spGPU's and PSBLAS's arrays, against a reader and a writer in plain loops, and cuSPARSE."""

import itertools
from ctypes import byref, c_int64, c_size_t

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from helpers import (
    DTYPES,
    assert_equal,
    example,
    needs_gpu,
    random,
    with_random_values,
    with_row_lengths,
)

import jax_spgpu as spgpu
from jax_spgpu.interop import from_spgpu_ell, from_spgpu_hell, to_spgpu_ell, to_spgpu_hell

IMPORT = {"ell": from_spgpu_ell, "hell": from_spgpu_hell}
EXPORT = {"ell": to_spgpu_ell, "hell": to_spgpu_hell}
each_format = pytest.mark.parametrize("kind", ["ell", "hell"])

DENSE = np.array([[0, 1.0, 0, 2], [0, 0, 0, 0], [3, 4, 5, 0]])
# DENSE with its rows stored in the order 2, 0, 1 and its columns counted from 1.
LITERAL = {"row_lengths": [3, 2, 0], "shape": (3, 4), "base": 1, "row_order": [2, 0, 1]}
LITERALS = {
    "ell": {
        **LITERAL,
        "values": [3.0, 1, 0, 0, 4, 2, 0, 0, 5, 0, 0, 0],
        "indices": [1, 2, 1, 2, 4, 1, 3, 1, 1],
        "pitch": 4,
        "index_pitch": 3,
    },
    "hell": {
        **LITERAL,
        "values": [3.0, 1, *[0] * 30, 4, 2, *[0] * 30, 5, *[0] * 31],
        "indices": [1, 2, *[1] * 30, 2, 4, *[1] * 30, 3, *[1] * 31],
        "hack_size": 32,
        "hack_offsets": [0, 96],
    },
}


def address(arrays, name, i, k):
    if "pitch" in arrays:
        return i + k * arrays["pitch" if name == "values" else "index_pitch"]
    size = arrays["hack_size"]
    return int(arrays["hack_offsets"][i // size]) + k * size + i % size


def read(exported):
    """The (row, column, value) entries in CSR order. It checks the padding too."""
    arrays = exported._asdict()
    unread = {name: dict(enumerate(arrays[name].tolist())) for name in ("values", "indices")}
    rows = {}
    for i, length in enumerate(exported.row_lengths.tolist()):
        row = i if exported.row_order is None else int(exported.row_order[i])
        rows[row] = []
        for k in range(length):
            value, index = (unread[name].pop(address(arrays, name, i, k)) for name in unread)
            rows[row].append((row, index - exported.base, value))
    assert set(unread["values"].values()) <= {0}
    assert all(0 <= i - exported.base < exported.shape[1] for i in unread["indices"].values())
    return [entry for row in range(exported.shape[0]) for entry in rows[row]]


def write(rng, csr, kind, options):
    """Rows shuffled and with duplicates, rubbish in the padding, and room to spare."""
    arrays, rows = {"shape": csr.shape, **options}, []
    for row in range(csr.shape[0]) if options["row_order"] is None else options["row_order"]:
        stored = []
        for j in range(csr.indptr[row], csr.indptr[row + 1]):
            parts = [csr.data[j]] if rng.random() < 0.8 else [csr.data[j] - 2, 2]
            stored += [(part, csr.indices[j] + options["base"]) for part in parts]
        rows.append([stored[k] for k in rng.permutation(len(stored))])
    arrays["row_lengths"] = lengths = [len(row) for row in rows]

    if kind == "ell":
        depth = max(lengths) + int(rng.integers(2))
        sizes = depth * options["pitch"], depth * options["index_pitch"]
    else:
        height, offsets = options["hack_size"], [0]
        for first in range(0, len(rows), height):
            depth = max(lengths[first : first + height]) + int(rng.integers(2))
            offsets.append(offsets[-1] + depth * height)
        arrays["hack_offsets"] = offsets if rng.random() < 0.5 else offsets[:-1]
        sizes = offsets[-1], offsets[-1]
    arrays["values"] = np.full(sizes[0], np.nan, csr.dtype)
    arrays["indices"] = rng.integers(-(2**31), 2**31, sizes[1], np.int32)
    for i, row in enumerate(rows):
        for k, (value, index) in enumerate(row):
            arrays["values"][address(arrays, "values", i, k)] = value
            arrays["indices"][address(arrays, "indices", i, k)] = index
    return arrays


def entries(csr):
    coo = csr.tocoo()
    return list(zip(coo.row.tolist(), coo.col.tolist(), coo.data.tolist(), strict=True))


def assert_same(A, csr):
    """Stored zeros count."""
    assert A.shape == csr.shape
    assert entries(A.to_scipy()) == entries(csr)


def random_case(rng, kind):
    rows, columns = int(rng.choice([1, 31, 32, 33, 64, 97, 200])), int(rng.integers(1, 60))
    lengths = ((columns + 1) * rng.random(rows) ** rng.choice([1, 8])).astype(int)
    csr = with_random_values(with_row_lengths(lengths, columns), rng.choice(DTYPES[2:]))
    order = rng.permutation(rows) if rng.random() < 0.5 else None
    options = {"base": int(rng.choice([0, 1, 7])), "row_order": order}
    if kind == "hell":
        return csr, {**options, "hack_size": int(rng.choice([32, 64, 96]))}
    pitch, index_pitch = (rows + rng.choice([0, 1, 40], 2)).tolist()
    return csr, {**options, "pitch": pitch, "index_pitch": index_pitch}


@each_format
def test_literal_arrays_are_read(kind):
    A = IMPORT[kind](**LITERALS[kind])
    assert type(A).__name__ == kind.upper()
    assert_equal(A @ np.eye(4), DENSE)


@each_format
def test_literal_arrays_are_written(kind):
    pitches = {"pitch": 4, "index_pitch": 3} if kind == "ell" else {}
    exported = EXPORT[kind](DENSE, base=1, row_order="by_length", **pitches)
    np.testing.assert_equal(exported._asdict(), LITERALS[kind])
    for name, field in exported._asdict().items():
        if isinstance(LITERALS[kind][name], list):
            assert type(field) is np.ndarray
            assert field.dtype == ("float64" if name == "values" else "int32")
        else:
            assert type(field) is type(LITERALS[kind][name])


@each_format
@pytest.mark.parametrize("seed", range(12))
def test_untidy_arrays_give_the_clean_matrix(kind, seed):
    rng = np.random.default_rng(seed)
    csr, options = random_case(rng, kind)
    arrays = write(rng, csr, kind, options)
    for array in arrays.values():
        if isinstance(array, np.ndarray):
            array.flags.writeable = False
    A = IMPORT[kind](**arrays)
    assert A.dtype == csr.dtype
    assert_same(A, csr)


@each_format
@pytest.mark.parametrize("seed", range(30))
def test_any_layout_is_written(kind, seed):
    csr, options = random_case(np.random.default_rng(seed), kind)
    exported = EXPORT[kind](csr, **options)
    assert read(exported) == entries(csr)
    np.testing.assert_equal({name: getattr(exported, name) for name in options}, options)


@each_format
@pytest.mark.parametrize("name", ["ragged", "no_entries", "no_rows", "no_columns"])
def test_our_matrices_and_their_transposes_make_the_round_trip(kind, build, name):
    csr = example(name)
    A = build(csr)
    for matrix, expected, order in ((A, csr, None), (A.T, csr.T.tocsr(), "by_length")):
        exported = EXPORT[kind](matrix, row_order=order)
        assert read(exported) == entries(expected)
        assert_same(IMPORT[kind](*exported), expected)
        assert_same(IMPORT[kind](**exported._asdict()), expected)


@each_format
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_dtype_is_kept(kind, dtype):
    csr = example("ragged", dtype)
    exported = EXPORT[kind](spgpu.hell(csr, dtype=dtype))
    A = IMPORT[kind](*exported)
    assert exported.values.dtype == A.dtype == dtype
    assert_same(A, csr)


@each_format
def test_the_dtype_and_shape_can_be_chosen(kind):
    assert IMPORT[kind](**LITERALS[kind], dtype="float16").dtype == "float16"
    exported = EXPORT[kind](([2], ([0], [1])), (2, 3), "float32")
    assert (exported.shape, exported.values.dtype) == ((2, 3), "float32")


@each_format
def test_from_rows_loses_its_padding_and_duplicates(kind):
    E = spgpu.ELL.from_rows([[1.0, np.nan, 2], [3, 4, 0]], [[2, -1, 0], [1, 1, 2]], (2, 3))
    assert read(EXPORT[kind](E)) == [(0, 0, 2), (0, 2, 1), (1, 1, 7), (1, 2, 0)]
    assert read(EXPORT[kind](E.T)) == [(0, 0, 2), (1, 1, 7), (2, 0, 1), (2, 1, 0)]


@each_format
@pytest.mark.parametrize("integer", ["int8", "uint8", "int16", "uint32", ">i4", "int64", "uint64"])
def test_any_integer_type_will_do(kind, integer):
    csr = with_random_values(with_row_lengths([3] * 32 + [100, 0, 90], 127))
    arrays = EXPORT[kind](csr, base=1, row_order=np.arange(35, dtype=integer))._asdict()
    if kind == "hell":
        arrays["hack_offsets"] = arrays["hack_offsets"][:-1]
    for name in arrays.keys() - {"values", "shape"}:
        arrays[name] = np.asarray(arrays[name]).astype(integer)[()]
    arrays["values"] = arrays["values"].astype(">f8")
    assert_same(IMPORT[kind](**arrays), csr)


def test_exports_take_the_least_room_that_spgpu_allows():
    csr = with_row_lengths([1, 5] * 32 + [2], 9)
    E = to_spgpu_ell(csr)
    assert (E.pitch, E.index_pitch, len(E.values), len(E.indices)) == (96, 96, 480, 480)
    assert to_spgpu_hell(csr).hack_offsets.tolist() == [0, 160, 320, 384]
    H = to_spgpu_hell(csr, row_order="by_length")
    assert H.hack_offsets.tolist() == [0, 160, 224, 256]
    assert H.row_order.tolist() == [*range(1, 64, 2), 64, *range(0, 64, 2)]
    assert len(H.values) == len(H.indices) == 256


@each_format
def test_exports_share_no_memory_with_their_arguments(kind):
    csr, order = sp.csr_array(DENSE), np.arange(3, dtype=np.int32)
    exported = EXPORT[kind](csr, row_order=order)
    for ours, theirs in itertools.product(exported, (csr.data, csr.indices, csr.indptr, order)):
        assert not np.shares_memory(ours, theirs)


def test_fortran_arrays_tell_their_own_pitches():
    values = np.array([[1, 2, np.nan], [np.nan] * 3, [3, 4, 5], [np.nan] * 3], order="F")
    indices = np.array([[2, 4, 0], [0, 0, 0], [1, 2, 3]], order="F")
    for pitches in ({}, {"pitch": 4}, {"pitch": 4, "index_pitch": 3}):
        A = from_spgpu_ell(values, indices, [2, 0, 3], (3, 4), base=1, **pitches)
        assert_same(A, sp.csr_array(DENSE))


SHARED_MISTAKES = [
    ({"shape": (3,)}, ValueError, "shape must be two integers"),
    ({"shape": (3, 3)}, ValueError, r"indices must lie in \[1, 4\), got 4; check base and shape"),
    ({"base": 0}, ValueError, "got 4; check base"),
    ({"base": 2}, ValueError, "got 1; check base"),
    ({"base": 1.0}, TypeError, "base must be an integer"),
    ({"indices": np.ones(96)}, TypeError, "^indices must be integers"),
    ({"indices": np.full(96, 2**32 + 1)}, ValueError, "^indices must lie in"),
    ({"indices": [1, 2]}, ValueError, "indices has 2 elements"),
    ({"values": "matrix.bin"}, TypeError, "^values must be an array of numbers"),
    ({"values": np.ones(96, np.longdouble)}, TypeError, "^values has type"),
    ({"row_lengths": [3, 2]}, ValueError, "row_lengths must have 3 elements"),
    ({"row_lengths": [3, 2, -1]}, ValueError, "row_lengths must lie in"),
    ({"row_lengths": np.uint64([3, 2, 2**64 - 1])}, ValueError, "row_lengths must lie in"),
    ({"row_lengths": [3.0, 2, 0]}, TypeError, "row_lengths must be integers"),
    ({"row_lengths": [2**31 - 1] * 3}, ValueError, "row_lengths"),
    ({"row_order": [3, 1, 2]}, ValueError, "row_order must lie in.*count from 0"),
    ({"row_order": [2, 0, 2]}, ValueError, "row_order repeats row 2"),
    ({"row_order": [0, 1]}, ValueError, "row_order must have 3 elements"),
]
ELL_MISTAKES = [
    ({"pitch": None}, TypeError, "pass pitch"),
    ({"pitch": 2}, ValueError, "^pitch must be at least"),
    ({"index_pitch": 2}, ValueError, "^index_pitch must be at least"),
    ({"pitch": 32}, ValueError, "values has 12 elements.*check row_lengths and pitch"),
    ({"pitch": 2**63}, ValueError, "pitch must lie between"),
    ({"values": np.ones((4, 3))}, ValueError, r"asfortranarray\(values\)"),
    ({"indices": np.ones((3, 3), int)}, ValueError, r"asfortranarray\(indices.T\)"),
    ({"values": np.ones((2, 6), order="F")}, ValueError, "pitch of at least 3"),
    ({"values": np.ones((5, 3), order="F")}, ValueError, "leave pitch out"),
    ({"values": np.ones((4, 2), order="F")}, ValueError, "values has 8 elements"),
]
HELL_MISTAKES = [
    ({"hack_size": 48}, ValueError, "multiple of 32"),
    ({"hack_size": 0}, ValueError, "multiple of 32"),
    ({"hack_size": 64}, ValueError, "needs 192; check hack_size"),
    ({"hack_size": 64, "hack_offsets": [0]}, ValueError, "check row_lengths and hack_size"),
    ({"hack_offsets": []}, ValueError, "hack_offsets must have 1 elements"),
    ({"hack_offsets": [0, 96, 96]}, ValueError, "hack_offsets must have 1 elements"),
    ({"hack_offsets": [1, 97]}, ValueError, "must start at 0"),
    ({"hack_offsets": [0, 3]}, ValueError, "give hack 0 3 slots"),
    ({"hack_offsets": [0, 768]}, ValueError, "count in elements"),
    ({"values": np.ones((32, 3))}, ValueError, "values must be 1-dimensional"),
]


@pytest.mark.parametrize(
    ("kind", "change", "error", "message"),
    [("ell", *mistake) for mistake in SHARED_MISTAKES + ELL_MISTAKES]
    + [("hell", *mistake) for mistake in SHARED_MISTAKES + HELL_MISTAKES],
)
def test_bad_arrays_are_refused(kind, change, error, message):
    with pytest.raises(error, match=message):
        IMPORT[kind](**LITERALS[kind] | change)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("ell", {"pitch": 2}, "^pitch must be at least"),
        ("ell", {"index_pitch": 2}, "^index_pitch must be at least"),
        ("ell", {"index_pitch": 2**30}, "do not fit.*smaller pitch"),
        ("ell", {"base": 2**31 - 3}, "past int32"),
        ("ell", {"row_order": "sorted"}, "by_length"),
        ("hell", {"hack_size": 16}, "multiple of 32"),
        ("hell", {"hack_size": 2**30}, "do not fit.*smaller hack_size"),
        ("hell", {"base": -1}, "base must lie between"),
        ("hell", {"row_order": [0, 0, 1]}, "row_order repeats"),
    ],
)
def test_bad_layouts_are_refused(kind, options, message):
    with pytest.raises(ValueError, match=message):
        EXPORT[kind](DENSE, **options)


def test_one_very_long_row_is_exported_as_hell_only():
    size = 50_000
    source = (np.ones(size), (np.zeros(size, int), np.arange(size)))
    with pytest.raises(ValueError, match="use to_spgpu_hell"):
        to_spgpu_ell(source, (size, size))
    assert len(to_spgpu_hell(source, (size, size)).values) == 32 * size


@each_format
def test_padding_that_memory_cannot_hold_is_refused(kind, monkeypatch):
    monkeypatch.setattr("jax_spgpu._arguments.memory_limit", lambda: 1000)
    with pytest.raises(ValueError, match="do not fit"):
        EXPORT[kind](DENSE)


@each_format
def test_traced_arguments_are_refused(kind):
    arrays = LITERALS[kind]
    with pytest.raises(TypeError, match="values cannot be traced"):
        jax.jit(lambda v: IMPORT[kind](**arrays | {"values": v}))(np.array(arrays["values"]))
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(EXPORT[kind])(spgpu.hell(DENSE))


def cusparse_product(exported, x):
    """By cuSPARSE's sliced ELL, in the order of the stored rows."""
    cupy = pytest.importorskip("cupy")
    from benchmarks.cusparse import DATA_TYPES, INDEX_32, NON_TRANSPOSE, SELL_ALG1, call, create

    # Unlike spGPU, cuSPARSE counts offsets from the base too. It has no row lengths, so it takes
    # the padding for entries, and the product checks that those are zeros.
    offsets, slots = exported.hack_offsets + exported.base, len(exported.values)
    arrays = [cupy.asarray(array) for array in (offsets, exported.indices, exported.values)]
    sizes = map(c_int64, (*exported.shape, slots, slots, exported.hack_size))
    data_type = DATA_TYPES[x.dtype.name]
    matrix = create("SlicedEll", *sizes, *arrays, INDEX_32, INDEX_32, exported.base, data_type)
    x, y = cupy.asarray(x), cupy.zeros(exported.shape[0], x.dtype)
    source, target = (create("DnVec", c_int64(len(v)), v, data_type) for v in (x, y))
    alpha, beta = map(np.ctypeslib.as_ctypes_type(x.dtype), (1, 0))
    handle, size = create(""), c_size_t()
    operands = (byref(alpha), matrix, source, byref(beta), target)
    arguments = (handle, NON_TRANSPOSE, *operands, data_type, SELL_ALG1)
    call("SpMV_bufferSize", *arguments, byref(size))
    workspace = cupy.empty(size.value + 1, np.uint8)
    call("SpMV", *arguments, workspace)
    cupy.cuda.Device().synchronize()

    call("DestroyDnVec", source)
    call("DestroyDnVec", target)
    call("DestroySpMat", matrix)
    call("Destroy", handle)
    return y.get()


@needs_gpu
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("row_order", [None, "by_length"])
@pytest.mark.parametrize("base", [0, 1])
@pytest.mark.parametrize("hack_size", [32, 64])
def test_cusparse_multiplies_by_exported_hell(hack_size, base, row_order, dtype, rng):
    # Wider than any row, so that the slots are fewer than cuSPARSE's limit of rows x columns.
    csr = with_random_values(with_row_lengths(rng.integers(0, 40, 1000) // 3, 700), dtype)
    x = random(rng, 700, dtype)
    exported = to_spgpu_hell(spgpu.hell(csr), hack_size=hack_size, base=base, row_order=row_order)
    expected = csr @ x if row_order is None else (csr @ x)[exported.row_order]
    assert_equal(cusparse_product(exported, x), expected)
