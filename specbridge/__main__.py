"""`python -m specbridge`."""

from specbridge.cli import main

raise SystemExit(main())
