"""What the command lines share: dispatch, error reporting and progress bars."""

import argparse
import errno
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from envs.common.plugins import import_code, import_named
from envs.errors import UserError

Command = Callable[..., None]
_IMPORT_HELP = "Your own code: --import FILE.py|MODULE, as often as needed, runs it first."


def _with_user_code(args: list[str]) -> list[str]:
    """Import what ``--import`` or ``--game MODULE:ID`` names, and join every ``--set`` into one."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, usage="... --import FILE.py --set NAME=VALUE")
    parser.add_argument("--import", action="append", default=[], dest="sources")
    parser.add_argument("--set", action="extend", default=[], nargs="+")
    shared, rest = parser.parse_known_args(args)
    for source in shared.sources:
        import_code(source)
    rest = [part for word in rest for part in (word.split("=", 1) if word.startswith("--game=") else [word])]
    for index, word in enumerate(rest[1:], start=1):
        name, bracket, keywords = word.partition("(")
        if rest[index - 1] == "--game" and ":" in name:
            rest[index] = import_named(name).rpartition(":")[2] + bracket + keywords
    return [*rest, "--set", *shared.set] if shared.set else rest


def run(package: str, commands: Mapping[str, Command], default: Command | None = None) -> None:
    """Call the command that the first argument names, with its parameters as options."""
    import tyro

    args, program = sys.argv[1:], f"{os.environ.get('GAZEGYM_PROGRAM', 'python -m')} {package}"
    summaries = (f"  {name:10}{(inspect.getdoc(f) or '').splitlines()[0]}" for name, f in commands.items())
    listing = "\n".join([f"usage: {program} COMMAND [--help]", "", *summaries])
    if args and args[0] in commands:
        program += f" {args[0]}"
        command = commands[args.pop(0)]
        others = ""
    elif default is not None:
        command = default
        others = f"\n\nOther commands: {', '.join(commands)}."
    elif args in (["-h"], ["--help"]):
        print(listing)
        return
    else:
        note(listing)
        sys.exit(2)
    description = f"{(inspect.getdoc(command) or '').partition('Args:')[0].strip()}\n\n{_IMPORT_HELP}{others}"
    try:
        args = _with_user_code(args)
        tyro.cli(command, prog=program, args=args, description=description, config=(tyro.conf.FlagCreatePairsOff,))
    except UserError as error:
        sys.exit(f"error: {error}")
    except BrokenPipeError:  # The reader, such as head, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        fix = "Free some space and run the command again." if error.errno == errno.ENOSPC else "Check the path."
        sys.exit(f"error: {error}. {fix}")
    except KeyboardInterrupt:
        note("Stopped. Training and studies continue where they were if you run the same command again.")
        sys.exit(130)


def note(text: str) -> None:
    """Tell the user something on standard error, which keeps standard output for results."""
    print(text, file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, total: float | None, done: int = 0) -> Iterator[Callable[[float], None]]:
    """Show a bar on a terminal, and yield a function that advances it."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False) as bar:
        task = bar.add_task(escape(label), total=total, completed=done)
        yield lambda amount: bar.advance(task, amount)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns as Markdown, which reads well in a terminal and pastes into a document."""
    widths = [max(map(len, column)) for column in zip(header, *rows)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(cell.ljust(width) for cell, width in zip(line, widths)) + " |" for line in lines)
