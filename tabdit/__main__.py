"""Run the command line as `python -m tabdit`."""

import sys

from tabdit._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
