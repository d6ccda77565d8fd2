"""The tables that `--table` can name. `--help` imports this module, so it imports nothing."""

TABLE_TITLES = {  # in the order of a report
    "buckets": "Accuracy by bucket",
    "all_rows": "Accuracy including rows seen in training",
    "leaderboard": "Leaderboard",
    "difficulty": "Accuracy against difficulty",
    "lengths": "Accuracy against input length in characters",
    "cost": "Accuracy against cost",
    "samples": "Accuracy against samples",
    "budget": "Boards solved against budget",
    "comparisons": "Paired comparisons",
    "protocol": "Protocol status",
}
