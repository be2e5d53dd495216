"""`python -m convexml`."""

import sys

from convexml.cli import main

if __name__ == "__main__":
    sys.exit(main())
