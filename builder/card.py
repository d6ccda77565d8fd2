"""Renders a release's dataset card, license notices and docs."""

import re
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np
from numpy.typing import NDArray

from sdlm.protocol import BUILT_IN_PROTOCOLS, Protocol, load_protocol
from sdlm.release import SPLIT_SPEC

from .pool import Pool
from .records import Manifest, ReleaseAudit
from .sources.upstream import UPSTREAM
from .splits import Split

PAGES = ("README.md", "LICENSE.md", "RAW_DATA_LICENSES.md", "docs/BUILDING.md", "docs/DIFFICULTY.md")
MAX_LISTED_COLLECTIONS = 12  # per bucket


@dataclass(frozen=True)
class BucketSummary:
    """Statistics of one bucket's eligible pool rows, and of those that were selected."""

    name: str
    edges: list[int]
    row_count: int
    claimed_ratings: NDArray[np.float64]  # of the rows that have one
    clue_counts: NDArray[np.uint8]
    collection_sizes: list[tuple[str, int]]  # largest first
    unlisted_row_count: int  # in collections beyond MAX_LISTED_COLLECTIONS
    selected_count: int
    equal_rating_count: int  # selected rows whose computed rating equals the claimed one
    mean_ratings: NDArray[np.float64]  # of the selected rows

    @property
    def mean_rating_outlier_count(self) -> int:
        return int(((self.mean_ratings < self.edges[0]) | (self.mean_ratings >= self.edges[-1])).sum())


def render_pages(
    manifest: Manifest, audit: ReleaseAudit, protocol: Protocol, pool: Pool, splits: dict[str, Split]
) -> dict[str, str]:
    """Return the Markdown text of each of `PAGES`, by its path in the release."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "escape_markdown": escape_markdown,
        "format_count": "{:,}".format,
        "format_percent": "{:.1%}".format,
        "format_range": format_range,
    }
    is_built_in = protocol.name in BUILT_IN_PROTOCOLS and protocol == load_protocol(protocol.name)
    context = {
        "manifest": manifest,
        "audit": audit,
        "protocol": protocol,
        "protocol_option": protocol.name if is_built_in else SPLIT_SPEC,
        "upstream": UPSTREAM,
        "buckets": summarize_buckets(protocol, pool, splits),
    }
    return {page: environment.get_template(f"{Path(page).name}.jinja").render(context) for page in PAGES}


def escape_markdown(text: str) -> str:
    """Return `text` with a character reference for every character that Markdown or HTML could interpret."""
    return re.sub(r"[^\w ./-]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.", lambda match: f"&#{ord(match[0])};", text)


def format_range(values: NDArray[np.float64 | np.uint8]) -> str:
    return f"{values.min():g} to {values.max():g}, mean {values.mean():.1f}"


def summarize_buckets(protocol: Protocol, pool: Pool, splits: dict[str, Split]) -> list[BucketSummary]:
    """Return a summary of each bucket of `protocol` that has eligible rows in `pool`."""
    selected_rows = np.concatenate([split.pool_rows for split in splits.values()])
    computed_ratings, mean_ratings = (
        np.concatenate([split.table[column].to_numpy() for split in splits.values()])
        for column in ("rating", "mean_rating")
    )
    has_equal_rating = computed_ratings == pool.claimed_ratings[selected_rows]
    summaries = []
    for bucket, edges in protocol.buckets.items():
        is_member = np.array([subrange.bucket == bucket for subrange in protocol.subranges])[pool.subrange_indices]
        is_member &= pool.is_eligible
        if not is_member.any():
            continue
        is_selected_member = is_member[selected_rows]
        sizes = np.bincount(pool.collection_codes[is_member])
        codes = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        listed_codes, unlisted_codes = np.split(codes, [MAX_LISTED_COLLECTIONS])
        summaries.append(
            BucketSummary(
                name=bucket,
                edges=edges,
                row_count=int(is_member.sum()),
                claimed_ratings=pool.claimed_ratings[is_member & ~np.isnan(pool.claimed_ratings)],
                clue_counts=pool.clue_counts[is_member],
                collection_sizes=[(pool.collection_names[code], int(sizes[code])) for code in listed_codes],
                unlisted_row_count=int(sizes[unlisted_codes].sum()),
                selected_count=int(is_selected_member.sum()),
                equal_rating_count=int(has_equal_rating[is_selected_member].sum()),
                mean_ratings=mean_ratings[is_selected_member],
            )
        )
    return summaries
