"""Divides a protocol's quotas into groups, the units of row selection."""

from typing import NamedTuple

from sdlm.protocol import Protocol
from sdlm.release import TEST_SPLITS

SIDES = ("train", "test")
SELECTION_ORDER = (*TEST_SPLITS, "validation", "train")  # held-out splits have priority


class Group(NamedTuple):
    """The quota of one bucket in one split or, in a test split, of one of the bucket's subranges."""

    split: str
    bucket: str
    subrange_indices: tuple[int, ...]  # consecutive indices into `Protocol.subranges`
    subrange_name: str | None  # None if the group is the whole bucket
    quota: int

    @property
    def side(self) -> str:
        return "test" if self.split in TEST_SPLITS else "train"

    @property
    def name(self) -> str:
        return f"{self.bucket} ({self.subrange_name})" if self.subrange_name else self.bucket


def list_groups(protocol: Protocol) -> list[Group]:
    """Return the groups of `protocol` that have a nonzero quota, in selection order."""
    groups, subranges = [], protocol.subranges
    for split in SELECTION_ORDER:
        for bucket in protocol.buckets:
            quota = protocol.splits.get(split, {}).get(bucket, 0)
            indices = tuple(index for index, subrange in enumerate(subranges) if subrange.bucket == bucket)
            if split in TEST_SPLITS and len(indices) > 1:
                share, remainder = divmod(quota, len(indices))
                for rank, index in enumerate(indices):
                    subrange_quota = share + 1 if rank < remainder else share
                    groups.append(Group(split, bucket, (index,), subranges[index].name, subrange_quota))
            else:
                groups.append(Group(split, bucket, indices, None, quota))
    return [group for group in groups if group.quota]
