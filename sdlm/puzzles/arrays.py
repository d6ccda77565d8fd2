"""Readers for NumPy and torch files. Each array is a column, whose first axis is the rows."""

import re
import zipfile
from collections.abc import Iterator
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sdlm import limits
from sdlm.console import print_notice
from sdlm.read_options import ReadOptions
from sdlm.sudoku import CELLS

from .cells import ONE_HOT_CLASS_COUNTS
from .columns import list_header_names

TORCH_EXTENSIONS = (".pt", ".pth")
HRM_INPUTS_SUFFIX, HRM_LABELS_SUFFIX = "__inputs.npy", "__labels.npy"
BATCH_ROWS = 32768
GRID_SHAPES = ((CELLS,), (9, 9))

type Array = NDArray[Any]
type ArraySource = Path | BytesIO


def load_npy(source: ArraySource, column_name: str) -> dict[str, Array]:
    """Return the fields of a structured array, or else the array as the column `column_name`."""
    array = np.load(source, mmap_mode="r" if isinstance(source, Path) else None, allow_pickle=False)
    return {field: array[field] for field in array.dtype.names} if array.dtype.names else {column_name: array}


def load_npz(source: ArraySource, column_name: str) -> dict[str, Array]:
    check_archive_size(source)
    with np.load(source, allow_pickle=False) as archive:
        if not all(name.endswith(".npy") for name in archive.zip.namelist()):
            raise ValueError("it is a ZIP archive or a workbook, not an .npz file. Extract it, or save it as CSV")
        return {column_name if archive.files == ["arr_0"] else name: archive[name] for name in archive.files}


def load_torch(source: ArraySource, column_name: str) -> dict[str, Array]:
    """Return a tensor, a dict of tensors, or a sequence whose tensors are named by index. No code in it is run."""
    if find_spec("torch") is None:
        raise ValueError('a .pt file needs torch. Save it as .npy, or in a checkout run: pip install ".[models]"')
    from pickle import UnpicklingError

    import torch

    check_archive_size(source)
    try:
        content = torch.load(source, map_location="cpu", weights_only=True)
    except UnpicklingError as error:
        raise ValueError("it has objects other than tensors, and sdlm executes no pickle. Save only tensors") from error
    if isinstance(content, list | tuple):
        content = dict(enumerate(content))
    items = content.items() if isinstance(content, dict) else [(column_name, content)]
    tensors = {str(name): value.detach() for name, value in items if isinstance(value, torch.Tensor)}
    limits.compute_expansion_limit(get_size(source)).check_amount(sum(tensor.nbytes for tensor in tensors.values()))
    return {name: (value.float() if value.is_floating_point() else value).numpy() for name, value in tensors.items()}


def get_size(source: ArraySource) -> int:
    return source.stat().st_size if isinstance(source, Path) else source.getbuffer().nbytes


def check_archive_size(source: ArraySource) -> None:
    """If `source` is a ZIP archive, check the size of its members before any is decompressed."""
    if zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as archive:
            member_bytes = sum(member.file_size for member in archive.infolist())
        limits.FILE.check_amount(member_bytes)
        limits.compute_expansion_limit(get_size(source)).check_amount(member_bytes)
    if isinstance(source, BytesIO):
        source.seek(0)


def get_hrm_labels_path(path: Path) -> Path | None:
    """Return the file of solutions that belongs to `path`, if that is the inputs of the HRM/TRM layout."""
    labels_path = path.with_name(path.name.removesuffix(HRM_INPUTS_SUFFIX) + HRM_LABELS_SUFFIX) if path.name else path
    return labels_path if path.name.endswith(HRM_INPUTS_SUFFIX) and labels_path.is_file() else None


def is_hrm_companion(path: Path) -> bool:
    """Return whether `path` is the labels or an index array of an HRM/TRM inputs file beside it."""
    match = re.fullmatch(r"(.*)__(?:labels|puzzle_indices|group_indices|puzzle_identifiers)\.npy", path.name)
    return bool(match and path.with_name(match[1] + HRM_INPUTS_SUFFIX).is_file())


def read_hrm(inputs_path: Path, labels_path: Path, digit_offset: int) -> Iterator[pa.Table]:
    """Yield the puzzles and solutions. A token is its digit plus one, which is undone unless `digit_offset` does it."""
    columns = load_npy(inputs_path, "puzzle") | load_npy(labels_path, "solution")
    if columns["puzzle"].shape != columns["solution"].shape:
        raise ValueError(f"its shape differs from that of {labels_path.name}. Restore both files")
    for batch in split_into_batches(columns):
        tokens = {name: array if digit_offset else array - 1 for name, array in batch.items()}
        yield pa.table({name: convert_to_arrow(array) for name, array in tokens.items()})


def convert_to_tables(
    arrays: dict[str, Array], options: ReadOptions, roles: tuple[str, ...], file_name: str
) -> Iterator[pa.Table]:
    """Yield the `arrays` that have as many rows as the one for `roles`. A notice names the others.

    Another array of grids is an error, unless `options` name the one to read.
    """
    limits.COLUMNS.check_amount(len(arrays))
    columns = {name: array[None] if is_single_grid(array) else array for name, array in arrays.items() if array.ndim}
    names = [
        name for header_name in list_header_names(options, roles) for name in columns if name.lower() == header_name
    ]
    if not names:  # an empty row, for which the column lookup lists the names
        yield pa.table({name: pa.nulls(1) for name in columns})
        return
    row_count = len(columns[names[0]])
    if other_names := [name for name, array in columns.items() if len(array) != row_count]:
        grid_names = [name for name in other_names if may_hold_grids(columns[name])]
        if grid_names and names[0].lower() not in map(str.lower, options.columns_by_role.values()):
            raise ValueError(
                f"its arrays {names[0]} and {grid_names[0]} hold different numbers of grids. Save them as separate "
                f"files, or name one with --{roles[0]}-column"
            )
        print_notice(f"{file_name}: arrays not read, since {names[0]} has another length: {', '.join(other_names)}.")
    for batch in split_into_batches({name: array for name, array in columns.items() if name not in other_names}):
        yield pa.table({name: convert_to_arrow(array) for name, array in batch.items()})


def may_hold_grids(array: Array) -> bool:
    return bool(array.size) and array.nbytes // len(array) >= CELLS


def is_single_grid(array: Array) -> bool:
    return array.shape in GRID_SHAPES and array.dtype.kind in "iuf"


def split_into_batches(columns: dict[str, Array]) -> Iterator[dict[str, Array]]:
    limits.ROWS.check_amount(row_count := min(map(len, columns.values())))
    for start in range(0, row_count, BATCH_ROWS):
        yield {name: array[start : start + BATCH_ROWS] for name, array in columns.items()}


def are_class_scores(numbers: Array) -> bool:
    """Return whether `numbers` are one-hot vectors or scores, as opposed to the digits of several boards."""
    return bool(numbers.max(initial=0) <= 1 or (numbers % 1).any())


def convert_to_arrow(array: Array) -> pa.Array:
    """Return `array` with each row of several values as a flat list, in which a one-hot class is the last axis."""
    if array.ndim > 2 and array.shape[1] in ONE_HOT_CLASS_COUNTS and array.shape[2:] in GRID_SHAPES:
        has_classes_first = array.shape[1:] != (9, 9, 9) and array.dtype.kind in "biuf" and are_class_scores(array)
        array = np.moveaxis(array, 1, -1) if has_classes_first else array
    if array.dtype.kind == "U":  # Arrow's own conversion from UTF-32 is slow
        code_points = np.ascontiguousarray(array, array.dtype.newbyteorder("=")).view(np.uint32)
        if code_points.max(initial=0) < 128:
            array = code_points.astype(np.uint8).view(f"S{array.itemsize // 4}")
    values = pa.array(array.astype(array.dtype.newbyteorder("="), copy=False).ravel())
    values = values.cast(pa.string()) if array.dtype.kind == "S" else values
    return values if array.ndim == 1 else pa.FixedSizeListArray.from_arrays(values, array[0].size)
