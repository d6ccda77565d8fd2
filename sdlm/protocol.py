"""Protocols: the rating buckets, and each split's row quota for each bucket."""

import re
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import metadata
from .documents import read_document
from .errors import InputError
from .release import SPLITS

BUILT_IN_PROTOCOLS = ("standard", "strict", "small")
MAX_SUBRANGES = 1000
MAX_INTEGER = 10**9


class Subrange(NamedTuple):
    bucket: str
    ratings: range | None  # None for unrated rows

    @property
    def name(self) -> str:
        if self.ratings is None:
            return self.bucket
        return f"r{self.ratings[0]}" + (f"_{self.ratings[-1]}" if len(self.ratings) > 1 else "")


@dataclass(frozen=True)
class Protocol:
    name: str
    version: str  # of the release
    buckets: dict[str, list[int]]  # the edges of each bucket's subranges; none for the unrated bucket
    splits: dict[str, dict[str, int]]  # split -> bucket -> row count
    mean_rating_boundary: int | None = None  # skip a row if this separates its mean rating from its bucket

    @property
    def subranges(self) -> list[Subrange]:
        return [
            Subrange(bucket, ratings)
            for bucket, edges in self.buckets.items()
            for ratings in ([range(*pair) for pair in pairwise(edges)] if edges else [None])
        ]

    def find_subranges(self, ratings: NDArray[np.float64]) -> NDArray[np.int16]:
        """Return the index in `subranges` of each of `ratings`, or -1 if none contains it. NaN means unrated."""
        indices = np.full(len(ratings), -1, np.int16)
        for index, (_, span) in enumerate(self.subranges):
            indices[np.isnan(ratings) if span is None else (span.start <= ratings) & (ratings < span.stop)] = index
        return indices

    def fill_missing_ratings(
        self, claimed_ratings: NDArray[np.float64], computed_ratings: NDArray[Any]
    ) -> NDArray[np.float64]:
        """Return the rating that decides each row's bucket: the claimed one or, where that is NaN, the computed one.

        NaN remains only for a puzzle with computed rating 0, and only if the protocol has a bucket for unrated rows.
        """
        stays_unrated = (computed_ratings == 0) & ([] in self.buckets.values())
        return np.where(np.isnan(claimed_ratings) & ~stays_unrated, computed_ratings, claimed_ratings)


def load_protocol(name: str | Path) -> Protocol:
    """Load the built-in protocol `name`, or the TOML file or release's `split_spec.json` at that path."""
    path = metadata.DIRECTORY / "protocols" / f"{name}.toml" if name in BUILT_IN_PROTOCOLS else Path(name)
    if not path.is_file():
        raise InputError(f"No protocol {str(name)!r}. Name one of {', '.join(BUILT_IN_PROTOCOLS)}, or a TOML file.")
    try:
        protocol = parse_protocol(read_document(path), path.stem)
    except ValueError as error:
        raise InputError(f"{path}: {error}. The protocol format is in docs/building.md.") from error
    if name not in BUILT_IN_PROTOCOLS and protocol.name in BUILT_IN_PROTOCOLS:
        built_in = replace(load_protocol(protocol.name), version=protocol.version)
        if protocol != built_in or list(protocol.buckets) != list(built_in.buckets):
            return replace(protocol, name=f"{protocol.name}-modified")  # a built-in name guarantees the built-in quotas
    return protocol


def parse_protocol(settings: dict[str, Any], default_name: str) -> Protocol:
    """Return the protocol that `settings` describe. Raise ValueError if they are invalid."""
    valid_keys = [field.name for field in fields(Protocol)]
    for key in settings:
        check_condition(key in valid_keys, f"{key!r} is not a setting; expected one of {', '.join(valid_keys)}")
    name = re.sub(r"[^A-Za-z0-9.-]+", "_", default_name)
    defaults: dict[str, Any] = {"name": name, "version": "1.0.0", "buckets": None, "splits": None}
    protocol = Protocol(**defaults | settings)
    check_condition(is_valid_name(protocol.name), "the name must be made of letters, digits, '.', '_' and '-'")
    check_condition(is_valid_name(protocol.version), 'the version must be a string such as "1.0.0"')
    check_buckets(protocol)
    check_splits(protocol)
    return protocol


def check_buckets(protocol: Protocol) -> None:
    check_condition(isinstance(protocol.buckets, dict) and protocol.buckets, "it needs a [buckets] table")
    boundary = protocol.mean_rating_boundary
    check_condition(boundary is None or is_valid_integer(boundary), "mean_rating_boundary must be a positive integer")
    for bucket, edges in protocol.buckets.items():
        check_condition(
            is_valid_name(bucket), f"the bucket name {bucket!r} must be made of letters, digits, '.', '_' and '-'"
        )
        is_integer_list = isinstance(edges, list) and all(is_valid_integer(edge, minimum=0) for edge in edges)
        check_condition(
            is_integer_list and len(edges) != 1 and edges == sorted(set(edges)),
            f"bucket {bucket} needs strictly increasing integers, such as [5, 8, 12]",
        )
        check_condition(
            not (edges and boundary and edges[0] < boundary < edges[-1]), f"bucket {bucket} spans the boundary"
        )
    check_condition(len(protocol.subranges) <= MAX_SUBRANGES, f"it has more than {MAX_SUBRANGES} subranges")
    spans = sorted(
        (edges[0], edges[-1], bucket) if edges else (-1, 0, bucket) for bucket, edges in protocol.buckets.items()
    )
    for (_, end, lower_bucket), (start, _, upper_bucket) in pairwise(spans):
        check_condition(end <= start, f"the buckets {lower_bucket} and {upper_bucket} overlap")


def check_splits(protocol: Protocol) -> None:
    check_condition(isinstance(protocol.splits, dict) and protocol.splits, "it needs a [splits] table")
    for split, quotas in protocol.splits.items():
        check_condition(split in SPLITS, f"{split!r} is not a split; expected one of {', '.join(SPLITS)}")
        check_condition(isinstance(quotas, dict) and quotas, f"split {split} needs quotas, such as {{ r0 = 100 }}")
        for bucket, quota in quotas.items():
            check_condition(bucket in protocol.buckets, f"split {split} names {bucket!r}, which is not in [buckets]")
            check_condition(
                is_valid_integer(quota), f"the quota of {bucket} in {split} must be from 1 to {MAX_INTEGER:,}"
            )


def is_valid_name(value: object) -> bool:
    return isinstance(value, str) and re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._-]*", value) is not None


def is_valid_integer(value: object, minimum: int = 1) -> bool:
    return type(value) is int and minimum <= value <= MAX_INTEGER


def check_condition(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)
