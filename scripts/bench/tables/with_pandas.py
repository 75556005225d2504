"""pandas's side. It is told which column has dates, and their format."""

from __future__ import annotations

import sys

import pandas as pd
from protocol import serve


def read(workload: str, folder: str) -> float:
    if workload == "table_jsonl":
        table = pd.read_json(f"{folder}/table.jsonl", lines=True, convert_dates=["joined"])
    else:
        table = pd.read_csv(f"{folder}/table.csv", parse_dates=["joined"], date_format="%Y-%m-%d")
    return table["price"].mean() * table["score"].mean() * table["joined"].mean().timestamp() * table["active"].mean()


if __name__ == "__main__":
    serve(lambda: read(sys.argv[1], sys.argv[3]), float)
