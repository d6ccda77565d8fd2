"""A Parquet reader that measures each batch before decoding it: a few bytes can encode gigabytes of repeated values."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from . import limits
from .threads import raise_if_cancelled

MAX_BATCH_SIZE = 16_384
MIN_VALUE_BYTES = 4  # the size of a null or a Boolean after it is cast to text or a number


class BoundedParquetReader:
    def __init__(self, source: pa.NativeFile, stored_bytes: int) -> None:
        self._source, self._expansion_limit = source, limits.compute_expansion_limit(stored_bytes)
        file = pq.ParquetFile(source)
        self._metadata = metadata = file.metadata
        limits.MAX_COLUMNS.enforce_on(metadata.num_columns)
        limits.MAX_ROWS.enforce_on(metadata.num_rows)
        self._row_groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        self._expansion_limit.enforce_on(sum(group.total_byte_size for group in self._row_groups))
        self.schema: pa.Schema = file.schema_arrow

    def read_batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        """Yield validated, decoded batches of the columns `names`."""
        for name in names:
            if self.schema.names.count(name) > 1 or pa.types.is_nested(self.schema.field(name).type):
                raise ValueError(f"the column {name} is duplicated or has a nested type")
        leaves = {leaf.path: (index, leaf) for index, leaf in enumerate(self._metadata.schema) if leaf.path in names}
        self._expansion_limit.enforce_on(sum(leaf.length for _, leaf in leaves.values()) * self._metadata.num_rows)
        encodings = self._read_encodings({name: index for name, (index, _) in leaves.items()})
        batch_size = MAX_BATCH_SIZE
        if any("DELTA_BYTE_ARRAY" in used for used in encodings.values()):
            # A value can repeat the previous one at no cost, so every value can be as long as its row group.
            max_value_bytes = max(1, *(group.total_byte_size for group in self._row_groups))
            batch_size = min(self._expansion_limit.maximum // max_value_bytes + 1, MAX_BATCH_SIZE)
        dictionary_names = [name for name, used in encodings.items() if used & {"PLAIN_DICTIONARY", "RLE_DICTIONARY"}]
        file = pq.ParquetFile(self._source, metadata=self._metadata, read_dictionary=dictionary_names, pre_buffer=False)
        decoded_bytes = 0
        for batch in file.iter_batches(batch_size, columns=names, use_threads=False):
            raise_if_cancelled()
            batch.validate(full=True)
            decoded_bytes += sum(map(_measure_decoded_bytes, batch.columns))
            self._expansion_limit.enforce_on(decoded_bytes)
            yield pa.record_batch(list(map(_decode_column, batch.columns)), batch.column_names)

    def _read_encodings(self, column_indices: dict[str, int]) -> dict[str, set[str]]:
        """Return the encodings that each column in `column_indices` uses in any row group."""
        # Corrupt metadata aborts the process in `group.column`, but raises an exception if a reader reaches it first.
        file = pq.ParquetFile(self._source, metadata=self._metadata, pre_buffer=False)
        for group_index in range(len(self._row_groups)):
            raise_if_cancelled()
            next(file.iter_batches(1, row_groups=[group_index], columns=list(column_indices), use_threads=False), None)
        return {
            name: {encoding for group in self._row_groups for encoding in group.column(index).encodings}
            for name, index in column_indices.items()
        }


def _measure_decoded_bytes(column: pa.Array) -> int:
    if not pa.types.is_dictionary(column.type):
        return max(int(column.nbytes), MIN_VALUE_BYTES * len(column))
    lengths = pc.binary_length(column.dictionary).take(column.indices)
    return int(column.indices.nbytes + pc.sum(lengths, min_count=0).as_py())


def _decode_column(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
