"""`python -m xr_backend` is the `xr-backend` command."""

import sys

from xr_backend.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
