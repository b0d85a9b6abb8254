"""Write a dirty orders.csv and, beside it, truth.json: what a correct job makes of it.

About 1% of the rows are bad in one of four ways: an amount or a timestamp that does
not parse, a quantity below 1, an email without '@'. The truth is known by
construction, so no CSV reader is involved in it.
"""

import json
import random
import tempfile
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

HEADER = "order_id,customer_id,email,country,product,quantity,amount,ordered_at,note\n"
COUNTRIES = "US DE FR GB JP BR IN CA AU ES IT NL SE PL MX KR".split()
DOMAINS = ["example.com", "example.org", "mail.example.net"]
WORDS = "red blue steel oak mini large café 東京 lamp desk chair cable mug shelf pen".split()
NOTES = ["gift wrap", '"leave at door, side entrance"', '"said ""urgent"""', '"call first\nring twice"']


def generate(folder: Path, rows: int, seed: int = 1) -> dict[str, Any]:
    rng = random.Random(seed)
    products = [" ".join(rng.sample(WORDS, 3)) + f" {n}" for n in range(5000)]
    products[::10] = [f'"{name}, boxed"' for name in products[::10]]
    start = datetime(2025, 1, 1)
    orders, cents_by_country = Counter[str](), Counter[str]()
    clean_id_sum = rejected = 0
    customers = set()

    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "orders.csv", "w", encoding="utf-8", newline="") as out:
        out.write(HEADER)
        for order_id in range(1, rows + 1):
            customer = rng.randrange(max(rows // 4, 1))
            email = f"user{customer}@{DOMAINS[customer % 3]}"
            country = rng.choice(COUNTRIES)
            quantity = rng.randint(1, 20)
            cents = rng.randrange(100, 500_000)
            amount = f"{cents // 100}.{cents % 100:02}"
            ordered_at = str(start + timedelta(seconds=rng.randrange(365 * 86400)))
            note = rng.choice(NOTES) if rng.random() < 0.05 else ""

            fault = rng.randrange(400)
            if fault == 0:
                amount = "pending"
            elif fault == 1:
                ordered_at = "2025-02-30 10:00:00"
            elif fault == 2:
                quantity = -quantity
            elif fault == 3:
                email = f"user{customer}"
            if fault < 4:
                rejected += 1
            else:
                orders[country] += 1
                cents_by_country[country] += cents
                clean_id_sum += order_id
                customers.add(customer)
            product = rng.choice(products)
            out.write(f"{order_id},{customer},{email},{country},{product},{quantity},{amount},{ordered_at},{note}\n")

    truth = {
        "rows": rows,
        "clean": rows - rejected,
        "rejected": rejected,
        "clean_id_sum": clean_id_sum,
        "cents": sum(cents_by_country.values()),
        "customers": len(customers),
        "by_country": {c: [orders[c], cents_by_country[c]] for c in sorted(orders)},
    }
    (folder / "truth.json").write_text(json.dumps(truth, indent=1) + "\n")
    return truth


def orders_file(rows: int) -> tuple[Path, dict[str, Any]]:
    """The file with this many rows and its truth, kept in the temporary folder between runs."""
    folder = Path(tempfile.gettempdir()) / f"fanfold-orders-{rows}"
    truth = folder / "truth.json"
    return folder / "orders.csv", json.loads(truth.read_text()) if truth.exists() else generate(folder, rows)
