"""Makes ``python -m covertrack`` the command line."""

from covertrack.cli.main import main

main()
