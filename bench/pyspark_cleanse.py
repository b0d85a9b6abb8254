"""The cleanse job as a PySpark user would write it, with DataFrames alone. It does not commit atomically.

Reads INPUT and OUT from the environment, as the job file does.
"""

import os

from pyspark.sql import SparkSession, functions

SCHEMA = """order_id bigint, customer_id bigint, email string, country string, product string, quantity int,
    amount decimal(12,2), ordered_at timestamp_ntz, note string, _corrupt_record string"""

spark = SparkSession.builder.appName("cleanse").config("spark.sql.shuffle.partitions", 2).getOrCreate()
spark.sparkContext.setLogLevel("WARN")
out = os.environ["OUT"]

# Some notes span lines, which needs `multiLine`. The cache saves parsing the file again for each output.
options = {"header": True, "multiLine": True, "escape": '"', "timestampNTZFormat": "yyyy-MM-dd HH:mm:ss"}
raw = spark.read.options(**options).schema(SCHEMA).csv(os.environ["INPUT"]).cache()
valid = functions.expr("_corrupt_record is null and quantity > 0 and email like '%@%'")
clean = raw.where(valid).drop("_corrupt_record")

clean.write.parquet(f"{out}/orders", compression="snappy")
raw.where(~valid).write.json(f"{out}/quarantine")
totals = clean.groupBy("country").agg(functions.count("*").alias("orders"), functions.sum("amount").alias("revenue"))
totals.write.csv(f"{out}/totals", header=True)
spark.stop()
