"""A mark on the tables whose source the verifier cannot read, so that `build` stores a converted copy."""

import pyarrow as pa

MARK = {b"sdlm": b"converted"}


def mark_converted(table: pa.Table) -> pa.Table:
    return table.replace_schema_metadata(MARK)


def is_converted(table: pa.Table) -> bool:
    return bool(table.schema.metadata == MARK)
