"""Stores a source's files in a release's `raw/`, in formats that the verifier reads, and reads their rows."""

import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sdlm import limits
from sdlm.errors import InputError
from sdlm.protocol import Protocol
from sdlm.puzzles import PROBLEMS, Rows, read_rows
from sdlm.puzzles.arrays import get_hrm_labels_path
from sdlm.puzzles.discovery import infer_split
from sdlm.puzzles.tables import BASIC_EXTENSIONS, get_extension
from sdlm.puzzles.writing import write_tables
from sdlm.read_options import ReadOptions
from sdlm.release import hash_file
from sdlm.streams import translate_read_errors
from sdlm.sudoku.jit import map_in_threads
from sdlm.sudoku.text import format_grids

from .pool import Pool, PoolBlock, check_invalid_fraction, classify_rows, create_pool
from .records import OriginalFileRecord
from .sources.discovery import Source

LABEL_ROLES = ("rating", "rating_type", "split", "source")
CONVERTED_SCHEMA = pa.schema(dict.fromkeys(("puzzle", "solution", *LABEL_ROLES), pa.string()))

type Originals = dict[str, list[OriginalFileRecord]]  # by the name of a converted file in `raw/`


class ImportedFile(NamedTuple):
    name: str  # in `raw/`
    blocks: list[PoolBlock]
    originals: list[OriginalFileRecord]  # empty for a copy


def import_source(
    source: Source, raw_directory: Path, protocol: Protocol, options: ReadOptions
) -> tuple[Pool, Originals]:
    """Store `source` in `raw_directory`, and return the rows read from there, so that they match the release."""
    sizes = {}
    for name in source.file_names:
        with translate_read_errors(str(source.directory / name)):
            sizes[name] = (source.directory / name).stat().st_size
            limits.FILE.check_amount(sizes[name])
        (raw_directory / name).parent.mkdir(parents=True, exist_ok=True)

    def import_file(name: str) -> ImportedFile:
        file = try_copy_file(source, name, raw_directory, protocol, options)
        file = file or convert_file(source, name, raw_directory, protocol, options)
        exclusion_codes = np.concatenate([block.exclusion_codes for block in file.blocks])
        check_invalid_fraction(exclusion_codes, str(source.directory / name))
        return file

    files = map_in_threads(import_file, sorted(sizes, key=lambda name: -sizes[name]))
    originals = {file.name: file.originals for file in files if file.originals}
    return create_pool({file.name: file.blocks for file in files}), originals


def try_copy_file(
    source: Source, name: str, raw_directory: Path, protocol: Protocol, options: ReadOptions
) -> ImportedFile | None:
    """Copy the file `name`. Return None, and leave no copy, if the verifier would not read the same rows from it."""
    path, copy_path = source.directory / name, raw_directory / name
    if get_extension(path) not in BASIC_EXTENSIONS or path.suffix.lower() == ".lzma":
        return None
    shutil.copyfile(path, copy_path)
    blocks = []
    for rows in read_rows(copy_path, str(path), options):
        if not rows.is_plain:
            break
        blocks.append(classify_rows(rows, name, protocol))
    else:
        return ImportedFile(name, blocks, [])
    copy_path.unlink()
    return None


def convert_file(
    source: Source, name: str, raw_directory: Path, protocol: Protocol, options: ReadOptions
) -> ImportedFile:
    """Store the rows of the file `name` as Parquet, under that name plus `.parquet`."""
    path, converted_name = source.directory / name, f"{name}.parquet"
    if converted_name in source.file_names:
        raise InputError(f"{path} would be stored as {converted_name}, which is also a source file. Rename one.")
    split = infer_split(source.directory, name) or ""
    default_split = "test" if split == "test_ood_confirm" else split
    tables = (convert_rows(rows, default_split) for rows in read_rows(path, options=options))
    write_tables(tables, CONVERTED_SCHEMA, raw_directory / converted_name)
    blocks = [classify_rows(rows, name, protocol) for rows in read_rows(raw_directory / converted_name, str(path))]
    originals = [
        OriginalFileRecord(path=original.relative_to(source.directory).as_posix(), sha256=hash_file(original))
        for original in filter(None, [path, get_hrm_labels_path(path)])
    ]
    return ImportedFile(converted_name, blocks, originals)


def convert_rows(rows: Rows, default_split: str) -> pa.Table:
    """Return `rows` in CONVERTED_SCHEMA. Invalid rows keep their index, and remain invalid."""
    is_malformed = rows.problems == PROBLEMS.index("solution_format")
    has_solution = is_malformed | rows.claimed_solutions.any(axis=1)
    columns = {
        "puzzle": pc.if_else(rows.has_puzzle(), format_grids(rows.puzzles).cast(pa.string()), ""),
        "solution": pc.if_else(has_solution, format_grids(rows.claimed_solutions).cast(pa.string()), ""),
    }
    for role in LABEL_ROLES:
        codes, names = rows.get_labels(role)
        columns[role] = pa.array([name or default_split for name in names] if role == "split" else names).take(codes)
    return pa.table(columns, schema=CONVERTED_SCHEMA)
