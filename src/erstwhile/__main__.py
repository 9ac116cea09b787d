"""The entry point."""

import atexit
import gc
import sys


def main() -> None:
    # A hook runs before every prompt, so it skips the cost of importing the other commands.
    if sys.argv[1:2] == ["hook"] and {"-h", "--help"}.isdisjoint(sys.argv):
        from erstwhile.integrations import hooks

        hooks.run(sys.argv[2:])
    # Most of a command's objects are modules and schemas, which live to the end. By default the garbage collector
    # scans them again and again as they load, and takes them apart at exit.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    from erstwhile import cli

    cli.main()


if __name__ == "__main__":
    main()
