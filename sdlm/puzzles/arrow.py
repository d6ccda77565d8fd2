"""Reader for Arrow IPC files (Feather) and streams, which `datasets` writes."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from sdlm import limits

from .parquet import MAX_BATCH_ROWS

FILE_MAGIC, STREAM_MAGIC = b"ARROW1", b"\xff\xff\xff\xff"


def read_arrow(source: pa.NativeFile) -> Iterator[pa.Table]:
    """Yield the rows of `source` in tables of about MAX_BATCH_ROWS. `datasets` writes much smaller batches."""
    size_limit, decoded_bytes, row_count = limits.compute_expansion_limit(source.size()), 0, 0
    pending, pending_rows = list[pa.RecordBatch](), 0
    for batch in read_batches(source):
        limits.COLUMNS.check_amount(batch.num_columns)
        limits.ROWS.check_amount(row_count := row_count + len(batch))
        batch.validate(full=True)
        size_limit.check_amount(decoded_bytes := decoded_bytes + sum(map(compute_decoded_bytes, batch.columns)))
        for start in range(0, len(batch), MAX_BATCH_ROWS):
            pending.append(batch.slice(start, MAX_BATCH_ROWS))
            if (pending_rows := pending_rows + len(pending[-1])) >= MAX_BATCH_ROWS:
                yield pa.Table.from_batches(pending)
                pending, pending_rows = [], 0
    if pending:
        yield pa.Table.from_batches(pending)


def read_batches(source: pa.NativeFile) -> Iterator[pa.RecordBatch]:
    if source.read_at(len(FILE_MAGIC), 0) == FILE_MAGIC:
        file = pa.ipc.open_file(source)
        yield from map(file.get_batch, range(file.num_record_batches))
    else:
        source.seek(0)
        yield from pa.ipc.open_stream(source)


def compute_decoded_bytes(column: pa.Array) -> int:
    """Return the size of `column` with its dictionary of strings decoded, without decoding it."""
    if pa.types.is_dictionary(column.type) and column.type.value_type in (pa.string(), pa.large_string()):
        return pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
    return int(column.nbytes)
