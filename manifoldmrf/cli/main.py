"""The entry point: dispatch to a command, and map exceptions to messages and exit codes."""

import argparse
import gc
import importlib
import sys
from collections.abc import Sequence

from manifoldmrf._utils.errors import InputError, ManifoldMRFError
from manifoldmrf._utils.threads import abandon_jobs_at_exit

# Each is a module in this package with `add_arguments(parser)` and `run(args)`. Its docstring is its help text.
COMMANDS = ("demo", "denoise", "solve", "pose", "verify")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `manifoldmrf` command.

    Args:
        argv: The arguments after the program name. By default those of the process.

    Returns:
        The exit code: 0 for success, 2 for invalid input, 1 for another failure and 130 for an interrupt.

    Raises:
        SystemExit: For `--help`, and for arguments that cannot be parsed.
    """
    exit_code = _run_command(_build_parser().parse_args(argv))
    if argv is None:
        # After a time limit or an interrupt, a compilation may still have seconds to run.
        abandon_jobs_at_exit(exit_code)
        gc.freeze()  # The exit would otherwise traverse every object that JAX has created.
    return exit_code


def _run_command(args: argparse.Namespace) -> int:
    try:
        args.run(args)
    except ManifoldMRFError as error:
        print(f"manifoldmrf: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except MemoryError:
        print("manifoldmrf: error: the problem does not fit in this machine's memory", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("manifoldmrf: interrupted", file=sys.stderr)
        return 130
    return 0


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="manifoldmrf",
        description="Minimize energies over angles, unit vectors and poses, with a proof of the gap.",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"manifoldmrf.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser
