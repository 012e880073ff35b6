"""The table of results."""

from dataclasses import dataclass


@dataclass
class Row:
    name: str
    passed: bool
    detail: str = ""
    log: str = ""  # what a failed program printed


def print_table(rows: list[Row]) -> None:
    for row in rows:
        if row.log and not row.passed:
            print(f"== {row.name}", *row.log.splitlines()[-8:], "", sep="\n")
    width = max((len(row.name) for row in rows), default=0)
    for row in rows:
        print(f"{'ok' if row.passed else 'FAILED':6}  {row.name:{width}}  {row.detail}".rstrip())
    print(f"{sum(row.passed for row in rows)} of {len(rows)} passed")
