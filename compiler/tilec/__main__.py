"""`python -m tilec`."""

from tilec.cli import main

main()
