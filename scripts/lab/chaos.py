"""Kill a following job at random moments and restart its servers, while files, messages and table rows arrive.

It starts its own broker, database and S3. At the end, Parquet on S3 and PostgreSQL must each hold every good row
exactly once, and the quarantine every bad one. The job must never have ended by itself.
"""

import json
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lab import servers
from lab.arrivals import Arrivals, Sale
from lab.command import Fanfold
from lab.readers import BUCKET, aws_variables, read_folder, s3_client, sql
from lab.streams import Stream
from lab.upheaval import Upheaval, arguments, compare, report


class Chaos(Upheaval):
    job_file = Path(__file__).with_suffix(".toml")
    arrivals: Arrivals

    def __init__(self, stack: ExitStack, seed: int, journal_on_s3: bool) -> None:
        super().__init__(stack, seed)
        broker, database = stack.enter_context(servers.nats()), stack.enter_context(servers.postgres())
        s3 = stack.enter_context(servers.minio_server())
        self.servers = {"broker": broker, "database": database, "S3": s3}
        self.aws, self.database = aws_variables(s3.endpoint), database.url
        journal = f"s3://{BUCKET}/journal" if journal_on_s3 else f"{self.folder}/journal"
        places = {"JOURNAL": journal, "FOLDER": str(self.folder), "NATS_URL": broker.url, "POSTGRES_URL": database.url}
        self.fanfold = Fanfold(self.aws | places)
        self.arrivals = Arrivals(self.folder / "incoming", Stream(broker.url, "sales"), database.url)

    def drain_and_check(self) -> None:
        good = [sale for sale in self.arrivals.delivered if sale[2] > 0]
        bad = [sale for sale in self.arrivals.delivered if sale[2] <= 0]
        self.job.until(lambda: sql(self.database, "select count(*) from sales")[0][0] >= len(good), every=0.2)
        # Anything that would be loaded twice gets the time to be.
        time.sleep(1)
        self.count(self.job.finish().runs)

        lake = read_folder(f"s3://{BUCKET}/sales", "parquet", self.aws).to_pylist()
        rejected = read_folder(self.folder / "out/quarantine", "jsonl")["record"].to_pylist()
        compare("S3", map(_sale, lake), good)
        compare("PostgreSQL", sql(self.database, "select origin, id, cents from sales"), good)
        compare("the quarantine", (_sale(json.loads(record)) for record in rejected), bad)
        self.tally.update(f"rows by {origin}" for origin, _, _ in self.arrivals.delivered)

        uploads = s3_client(self.aws).list_multipart_uploads(Bucket=BUCKET).get("Uploads", [])
        staged = [*self.folder.rglob(".fanfold-*"), *self.folder.glob("journal/chaos/staging/*")]
        if uploads or staged:
            raise AssertionError(f"left over: {[upload['Key'] for upload in uploads]} {staged}")


def _sale(row: dict[str, Any]) -> Sale:
    return row["origin"], row["id"], row["cents"]


def run_chaos(kills: int, restarts: int, longest_outage: float, seed: int, journal_on_s3: bool) -> Counter[str]:
    with ExitStack() as stack:
        return Chaos(stack, seed, journal_on_s3).run(kills, restarts, longest_outage)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--journal", choices=["local", "s3"], default="s3")
    args = parser.parse_args()
    report(run_chaos(args.kills, args.restarts, args.longest_outage, args.seed, args.journal == "s3"))


if __name__ == "__main__":
    main()
