"""``python -m qtest``."""

from qtest.cli import main

main(prog_name="qtest")
