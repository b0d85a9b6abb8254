"""Kill a following job at random moments and restart its servers, while files, messages and table rows arrive.

It starts its own broker, database and S3. At the end, Parquet on S3 and PostgreSQL must each hold every good row
exactly once, and the quarantine every bad one. The job must never have ended by itself.
"""

import argparse
import itertools
import json
import random
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lab import servers
from lab.arrivals import Arrivals, Sale
from lab.command import Fanfold
from lab.following import Following
from lab.readers import BUCKET, aws_variables, read_folder, s3_client, sql
from lab.streams import Stream

JOB = Path(__file__).with_suffix(".toml")


class Chaos:
    def __init__(self, stack: ExitStack, seed: int, journal_on_s3: bool) -> None:
        self.rng, self.tally = random.Random(seed), Counter[str]()
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker, database = stack.enter_context(servers.nats()), stack.enter_context(servers.postgres())
        s3 = stack.enter_context(servers.minio_server())
        self.servers: dict[str, servers.Nats | servers.Postgres | servers.Minio]
        self.servers = {"broker": broker, "database": database, "S3": s3}
        self.aws, self.database = aws_variables(s3.endpoint), database.url
        journal = f"s3://{BUCKET}/journal" if journal_on_s3 else f"{self.folder}/journal"
        places = {"JOURNAL": journal, "FOLDER": str(self.folder), "NATS_URL": broker.url, "POSTGRES_URL": database.url}
        self.fanfold = Fanfold(self.aws | places)
        self.arrivals = Arrivals(self.folder / "incoming", Stream(broker.url, "sales"), database.url)
        self.job = self.start()
        stack.callback(lambda: self.job.kill())

    def start(self) -> Following:
        return Following(self.fanfold, JOB, env={"PARALLELISM": self.rng.choice(["1", "3", "auto"])})

    def kill(self) -> None:
        ended = self.job.kill().expect(-signal.SIGKILL)
        self.tally["kills"] += 1
        self.count(ended.runs)
        self.job = self.start()

    def kill_at_a_random_moment(self) -> None:
        """Some kills fall in the start and the recovery, and the others among the epochs."""
        if self.rng.random() < 0.6:
            self.wait_for_a_new_commit()
        time.sleep(self.rng.uniform(0, 0.4))
        self.kill()

    def restart(self, name: str, with_a_kill: bool, seconds: float) -> None:
        self.wait_for_a_new_commit()
        time.sleep(self.rng.uniform(0, 0.2))
        self.servers[name].stop()
        try:
            moment = self.rng.uniform(0, seconds)
            time.sleep(moment)
            if with_a_kill:
                self.kill()
            time.sleep(seconds - moment)
        finally:
            self.servers[name].start()
        self.tally[f"restarts: {name}"] += 1
        self.wait_for_a_new_commit()

    def wait_for_a_new_commit(self) -> None:
        def commits() -> int:
            return sum(not run["recovered"] for run in self.job.commits)

        before = commits()
        self.job.until(lambda: commits() > before)

    def count(self, runs: Iterable[dict[str, Any]]) -> None:
        self.tally.update(f"epochs {run['outcome']}{' by a recovery' if run['recovered'] else ''}" for run in runs)

    def drain_and_check(self) -> None:
        good = [sale for sale in self.arrivals.delivered if sale[2] > 0]
        bad = [sale for sale in self.arrivals.delivered if sale[2] <= 0]
        self.job.until(lambda: sql(self.database, "select count(*) from sales")[0][0] >= len(good), every=0.2)
        # Anything that would be loaded twice gets the time to be.
        time.sleep(1)
        self.count(self.job.finish().runs)

        lake = read_folder(f"s3://{BUCKET}/sales", "parquet", self.aws).to_pylist()
        rejected = read_folder(self.folder / "out/quarantine", "jsonl")["record"].to_pylist()
        _compare("S3", map(_sale, lake), good)
        _compare("PostgreSQL", sql(self.database, "select origin, id, cents from sales"), good)
        _compare("the quarantine", (_sale(json.loads(record)) for record in rejected), bad)
        self.tally.update(f"rows by {origin}" for origin, _, _ in self.arrivals.delivered)

        uploads = s3_client(self.aws).list_multipart_uploads(Bucket=BUCKET).get("Uploads", [])
        staged = [*self.folder.rglob(".fanfold-*"), *self.folder.glob("journal/chaos/staging/*")]
        if uploads or staged:
            raise AssertionError(f"left over: {[upload['Key'] for upload in uploads]} {staged}")


def _sale(row: dict[str, Any]) -> Sale:
    return row["origin"], row["id"], row["cents"]


def _compare(where: str, found: Iterable[Any], expected: list[Sale]) -> None:
    held, due = Counter(found), Counter(expected)
    if held != due:
        lost, extra = sorted(due - held), sorted(held - due)
        raise AssertionError(f"{where} lacks {len(lost)} rows, {lost[:3]}, and has {len(extra)} too many, {extra[:3]}")


def run_chaos(kills: int, restarts: int, longest_outage: float, seed: int, journal_on_s3: bool) -> Counter[str]:
    """Each server is restarted `restarts` times. Every other outage has one of the kills in it."""
    with ExitStack() as stack:
        chaos = Chaos(stack, seed, journal_on_s3)
        outages = list(zip([*chaos.servers] * restarts, itertools.cycle([False, True])))
        plain_kills = kills - sum(with_a_kill for _, with_a_kill in outages)
        steps = [*outages, *[None] * plain_kills]
        chaos.rng.shuffle(steps)
        with chaos.arrivals:
            for done, outage in enumerate(steps, start=1):
                if outage:
                    chaos.restart(*outage, seconds=chaos.rng.uniform(0, longest_outage))
                else:
                    chaos.kill_at_a_random_moment()
                if done % 25 == 0:
                    print(f"{done} of {len(steps)} steps", flush=True)
            chaos.wait_for_a_new_commit()
        chaos.drain_and_check()
        return chaos.tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--restarts", type=int, default=4, help="of each server")
    parser.add_argument("--longest-outage", type=float, default=10, help="in seconds")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--journal", choices=["local", "s3"], default="s3")
    args = parser.parse_args()
    tally = run_chaos(args.kills, args.restarts, args.longest_outage, args.seed, args.journal == "s3")
    print("\n".join(f"{count:8,} {what}" for what, count in sorted(tally.items())))
    print("every row is in its outputs exactly once")


if __name__ == "__main__":
    main()
