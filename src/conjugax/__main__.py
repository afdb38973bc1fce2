"""`python -m conjugax` is the `conjugax` command."""

from conjugax.cli import main

if __name__ == "__main__":
    main()
