"""The `fanfold` command."""

import sys

from . import _engine


def main() -> int:
    return _engine.main(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
