"""`python -m gass`."""

from gass.cli.main import main

main(prog_name="gass")
