"""A spreadsheet export and a log with a broken line, read as they are."""

from datetime import date
from pathlib import Path

import datafun as dfn

DATA = Path(__file__).parent / "data"

shops = dfn.load(
    DATA / "shops.csv",
    skip_rows=2,
    types={"opened": date, "rent": float},
    date_format="%d/%m/%Y",
    decimal=",",
    thousands=".",
)
print("The first shop:", shops.show(1))

paid = dfn.load(
    DATA / "orders.jsonl",
    on_error=lambda failure: print(f"Set aside line {failure.line}: {failure.element}"),
).filter(lambda order: order["status"] == "paid")
amounts = paid.map(lambda order: order["amount"])
print(f"\n{amounts.summary()}\n")
print(f"Paid in all: {sum(amounts):.2f}")
