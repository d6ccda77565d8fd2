"""Parquet reader with a size limit. Dictionary encoding lets a few stored bytes decode to gigabytes."""

from collections import deque
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sdlm import limits

from .columns import decode_column, is_list

MAX_BATCH_ROWS = 32768
MAX_BATCH_BYTES = 64 << 20


def read_parquet(source: pa.NativeFile) -> Iterator[pa.Table]:
    """Yield the rows of `source` in batches that are small enough to check against the expansion limit."""
    file, size_limit = pq.ParquetFile(source), limits.compute_expansion_limit(source.size())
    metadata, row_groups = file.metadata, range(file.num_row_groups)
    limits.ROWS.check_amount(metadata.num_rows)
    limits.COLUMNS.check_amount(metadata.num_columns)
    size_limit.check_amount(sum(metadata.row_group(group).total_byte_size for group in row_groups))

    encoded_file = pq.ParquetFile(source, metadata=metadata, read_dictionary=[leaf.path for leaf in file.schema])
    first_rows = (next(encoded_file.iter_batches(1, [group], use_threads=False), None) for group in row_groups)
    max_row_bytes = max((sum(map(estimate_max_value_bytes, row.columns)) for row in first_rows if row), default=0)
    batch_rows = min(1 + MAX_BATCH_BYTES // (1 + max_row_bytes), MAX_BATCH_ROWS)
    if metadata.num_rows * max_row_bytes > size_limit.maximum:  # fail before the caller spends time on any row
        deque(read_batches(file, batch_rows, size_limit), maxlen=0)
    yield from read_batches(file, batch_rows, size_limit)


def read_batches(file: pq.ParquetFile, batch_rows: int, size_limit: limits.Limit) -> Iterator[pa.Table]:
    decoded_bytes = 0
    for batch in file.iter_batches(batch_rows):
        batch.validate(full=True)
        decoded_bytes += sum(decode_column(column).nbytes for column in batch.columns)
        size_limit.check_amount(decoded_bytes)
        yield pa.Table.from_batches([batch])


def estimate_max_value_bytes(first_value: pa.Array) -> int:
    """Return the size of the longest value that can repeat in a row group, whose dictionary `first_value` carries."""
    if pa.types.is_dictionary(first_value.type):
        return pc.max(pc.binary_length(first_value.dictionary)).as_py() or 0
    if pa.types.is_struct(first_value.type):
        return sum(map(estimate_max_value_bytes, first_value.flatten()))
    if is_list(first_value.type) and pa.types.is_dictionary(first_value.type.value_type):
        return max(len(first_value.values), 1) * estimate_max_value_bytes(first_value.values)
    return int(first_value.nbytes)
