"""The entry point."""

import sys


def main() -> None:
    # A hook runs before every prompt, so it skips the cost of importing the other commands.
    if sys.argv[1:2] == ["hook"] and {"-h", "--help"}.isdisjoint(sys.argv):
        from erstwhile.integrations import hooks

        hooks.run(sys.argv[2:])
    from erstwhile import cli

    cli.main()


if __name__ == "__main__":
    main()
