"""A million rows of integers, floats with gaps, dates, booleans, categories and names, read into typed columns."""

from __future__ import annotations

import subprocess

from harness import Race, Workload
from processes import HERE


def beside_pandas(title: str) -> Workload:
    def enter(race: Race) -> None:
        subprocess.run([race.mxlua, HERE / "tables/prepare.lua", race.name, "1000000", race.folder], check=True)
        race.ours.append(race.lua("mxlua", "tables/ours.lua"))
        race.peers.append(race.python("pandas", "tables/with_pandas.py"))

    return Workload(f"Reading a million mixed rows of {title}", enter)


WORKLOADS = {"table_csv": beside_pandas("CSV"), "table_jsonl": beside_pandas("JSON Lines")}
