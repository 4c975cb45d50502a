"""Triage on Spark. usage: spark-submit spark_triage.py FOLDER > buckets.json

The executors pipe each file through `whycrash explain`, and Spark adds up the records by signature. The driver gives
one record of each kind to `whycrash triage`, which joins the signatures of one bug. Every machine needs whycrash: on
PATH, or at $WHYCRASH.
"""

import json
import os
import subprocess
import sys
from typing import Any

from pyspark.sql import Row, SparkSession

Record = dict[str, Any]
WHYCRASH: str = os.environ.get("WHYCRASH", "whycrash")


def explain(file: Row) -> list[Record]:
    done = subprocess.run([WHYCRASH, "explain", "--format", "ndjson", "-"], input=file.content, capture_output=True)
    if done.returncode != 0:
        print(f"{file.path}: {done.stderr.decode(errors='replace').strip()}", file=sys.stderr)
    return [{**json.loads(line), "inputs": [file.path]} for line in done.stdout.splitlines()]


def kind(record: Record) -> tuple[str, str]:
    return record["signature"], json.dumps(record["kinship"])


def add(one: Record, other: Record) -> Record:
    return {**min(one, other, key=lambda record: record["inputs"]), "count": one["count"] + other["count"]}


def main(folder: str) -> int:
    spark = SparkSession.builder.appName("whycrash triage").getOrCreate()
    files = spark.read.format("binaryFile").option("recursiveFileLookup", "true").load(folder)
    records = files.rdd.flatMap(explain).keyBy(kind).reduceByKey(add).values().collect()
    lines = "".join(json.dumps(record) + "\n" for record in records)
    return subprocess.run([WHYCRASH, "triage", "--format", "json", "-"], input=lines.encode()).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
