"""A release's buckets and quotas, and the three built-in protocols."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, starmap

import numpy as np
from numpy.typing import NDArray

from .directory import ReleaseDirectory
from .documents import SPLIT_SPEC_PATH, SPLIT_SPEC_SCHEMA, read_document
from .errors import InvalidFileError
from .grids import Indices

SPLIT_SIDES = {"test": "test", "test_ood_confirm": "test", "validation": "train", "train": "train"}  # selection order


@dataclass(frozen=True)
class Subrange:
    bucket: str
    name: str
    interval: tuple[int, int] | None  # half-open; None for the unrated bucket


@dataclass(frozen=True)
class Group:
    """The rows that fill one quota."""

    split: str
    bucket: str
    subrange: str | None  # None for a whole bucket
    subrange_indices: range  # into `Protocol.subranges`
    quota: int

    def __str__(self) -> str:
        return f"{self.subrange or self.bucket} in {self.split}"


@dataclass(frozen=True)
class Protocol:
    """The contents of split_spec.json, whose keys are these fields."""

    name: str
    buckets: dict[str, list[int]]
    splits: dict[str, dict[str, int]]
    mean_rating_boundary: float | None = None
    version: str = ""

    @cached_property
    def subranges(self) -> list[Subrange]:
        subranges = []
        for bucket, edges in self.buckets.items():
            if not edges:
                subranges.append(Subrange(bucket, bucket, None))
            for low, high in pairwise(edges):
                subranges.append(Subrange(bucket, f"r{low}" if high == low + 1 else f"r{low}_{high - 1}", (low, high)))
        return subranges

    @cached_property
    def subrange_indices(self) -> dict[str, range]:
        """Each bucket's indices into `subranges`."""
        offsets = accumulate((max(len(edges) - 1, 1) for edges in self.buckets.values()), initial=0)
        return dict(zip(self.buckets, starmap(range, pairwise(offsets)), strict=True))

    @cached_property
    def held_out_buckets(self) -> list[str]:
        """The buckets that have no quota in `train` or `validation`."""
        training_buckets = {group.bucket for group in self.iter_groups() if SPLIT_SIDES[group.split] == "train"}
        return [bucket for bucket in self.buckets if bucket not in training_buckets]

    def find_subranges(self, ratings: NDArray[np.float64]) -> Indices:
        """Return the index into `subranges` of each of `ratings` (NaN for unrated), or -1 if it is in no bucket."""
        intervals = {index: subrange.interval for index, subrange in enumerate(self.subranges)}
        rated = sorted((*interval, index) for index, interval in intervals.items() if interval)
        edges = np.array([edge for low, high, _ in rated for edge in (low, high)], np.float64)
        index_by_segment = np.array([-1, *(value for _, _, index in rated for value in (index, -1))])
        indices = index_by_segment[np.searchsorted(edges, ratings, side="right")]
        indices[np.isnan(ratings)] = next((index for index, interval in intervals.items() if not interval), -1)
        return indices

    def assign_subranges(self, official_ratings: NDArray[np.float64], computed_ratings: NDArray[np.int32]) -> Indices:
        """Return `find_subranges` of `official_ratings` or, where they are NaN, of `computed_ratings`: format 2's rule.

        An unrated row whose computed rating is 0 stays in the unrated bucket, if the protocol has one.
        """
        stays_unrated = (computed_ratings == 0) & ([] in self.buckets.values())
        uses_computed = np.isnan(official_ratings) & ~stays_unrated
        return self.find_subranges(np.where(uses_computed, computed_ratings, official_ratings))

    def get_rating_range(self, bucket: str) -> range:
        """Return the computed ratings that belong in `bucket`. For the unrated bucket that is only 0."""
        edges = self.buckets[bucket] or [0, 1]
        return range(edges[0], edges[-1])

    def iter_groups(self) -> Iterator[Group]:
        """Yield the groups that have a quota, in selection order."""
        for split, side in SPLIT_SIDES.items():
            for bucket, indices in self.subrange_indices.items():
                quota = self.splits.get(split, {}).get(bucket, 0)
                if side == "test":
                    share, remainder = divmod(quota, len(indices))
                    for rank, index in enumerate(indices[:quota]):
                        name = self.subranges[index].name
                        yield Group(split, bucket, name, range(index, index + 1), share + (rank < remainder))
                elif quota:
                    yield Group(split, bucket, None, indices, quota)


def compute_mismatch_allowance(row_count: int) -> int:
    """Return how many of `row_count` real rows may have a computed rating outside their official rating's bucket."""
    return 1 + row_count // 100


def _create_builtin_protocol(name: str, quotas: tuple[int, int, int, int], boundary: int | None = None) -> Protocol:
    train_quota, validation_quota, test_quota, confirm_quota = quotas
    buckets = {"original": [], "r0": [0, 1], "r1_4": [1, 2, 3, 4, 5], "r5_19": [5, 8, 12, 16, 20]}
    training_buckets = ("original", "r0", "r1_4")
    splits = {
        "train": dict.fromkeys(training_buckets, train_quota),
        "validation": dict.fromkeys(training_buckets, validation_quota),
        "test": dict.fromkeys(buckets, test_quota),
        "test_ood_confirm": {"r5_19": confirm_quota},
    }
    return Protocol(name, buckets, splits, boundary)


BUILTIN_PROTOCOLS = {
    "standard": _create_builtin_protocol("standard", (65_536, 2_048, 1_000, 4_000)),
    "strict": _create_builtin_protocol("strict", (65_536, 2_048, 1_000, 4_000), boundary=5),
    "small": _create_builtin_protocol("small", (512, 64, 100, 400)),
}


def read_protocol(directory: ReleaseDirectory) -> Protocol:
    """Return the protocol in `directory`, or raise `InvalidFileError` if it is inconsistent."""
    spec = read_document(directory, SPLIT_SPEC_PATH, SPLIT_SPEC_SCHEMA)
    protocol = Protocol(**{key: spec[key] for key in SPLIT_SPEC_SCHEMA})
    for problem in _find_inconsistencies(protocol):
        raise InvalidFileError(f"{SPLIT_SPEC_PATH}: {problem}")
    return protocol


def _find_inconsistencies(protocol: Protocol) -> Iterator[str]:
    for bucket, edges in protocol.buckets.items():
        if len(edges) == 1 or edges != sorted(set(edges)) or any(abs(edge) > 2**53 for edge in edges):
            yield f"the edges of {bucket} are not a strictly increasing list of ratings"
    intervals = sorted(subrange.interval for subrange in protocol.subranges if subrange.interval)
    if len(protocol.subranges) > len(intervals) + 1 or any(lower[1] > upper[0] for lower, upper in pairwise(intervals)):
        yield "two buckets overlap"
    if not any(any(quotas.values()) for quotas in protocol.splits.values()):
        yield "no split has a quota"
    for split, quotas in protocol.splits.items():
        if split not in SPLIT_SIDES:
            yield f"unknown split {split}"
        for bucket, quota in quotas.items():
            if bucket not in protocol.buckets or quota < 0:
                yield f"{split} cannot have {quota} rows of {bucket}"
