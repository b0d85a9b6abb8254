"""Loads or merges a CSV file of orders as a user of `deltalake` would. Usage: deltalake_peer.py MODE FILE TABLE"""

import sys

import pyarrow.csv
from deltalake import DeltaTable, write_deltalake

mode, file, table = sys.argv[1:]
types = {"quantity": pyarrow.int32(), "amount": pyarrow.decimal128(12, 2), "ordered_at": pyarrow.timestamp("us")}
parsing = pyarrow.csv.ParseOptions(newlines_in_values=True)
converting = pyarrow.csv.ConvertOptions(column_types=types, strings_can_be_null=True)
rows = pyarrow.csv.read_csv(file, parse_options=parsing, convert_options=converting)
if mode == "append":
    write_deltalake(table, rows)
else:
    merge = DeltaTable(table).merge(rows, "t.order_id = s.order_id", source_alias="s", target_alias="t")
    merge.when_matched_update_all().when_not_matched_insert_all().execute()
