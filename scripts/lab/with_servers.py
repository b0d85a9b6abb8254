"""Run a command while the test servers are up. Usage: python -m lab.with_servers COMMAND..."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack

from lab import java_servers
from lab.servers import all_servers


def main() -> int:
    # The default action would skip stopping the servers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with all_servers() as variables, ExitStack() as stack:

        def kafka() -> str:
            node = stack.enter_context(java_servers.kafka())
            return f"{node.brokers}\n{node.secure}\n{node.authority}"

        def cassandra() -> str:
            node = stack.enter_context(java_servers.cassandra())
            return f"{node.url}\n{node.authority}"

        variables["FANFOLD_TEST_KAFKA"] = stack.enter_context(java_servers.on_demand(kafka))
        variables["FANFOLD_TEST_CASSANDRA"] = stack.enter_context(java_servers.on_demand(cassandra))
        # A developer's own cloud settings must not lead a test to a real account.
        env = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "AZURE_", "AZURITE_"))}
        env |= variables | {"FANFOLD_TEST_PYTHON": sys.executable, "AWS_EC2_METADATA_DISABLED": "true"}
        return subprocess.run(sys.argv[1:], env=env, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
