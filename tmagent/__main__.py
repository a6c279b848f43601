"""The entry point of `python -m tmagent`."""

from tmagent.cli.main import main

if __name__ == "__main__":
    main()
