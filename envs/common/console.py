"""The ``gazegym`` command. Unlike ``python -m``, it never mistakes the user's own ``envs/`` or ``agents/`` for ours."""

import os
import runpy
import sys

_USAGE = """usage: gazegym GROUP [COMMAND] [--help]

  evaluate  Score a policy; its commands score gaze, attention and footage, and run studies.
  agents    Clone recorded play, and fine-tune.
  gaze      Train gaze models, and predict with them.
  envs      Download, record, import, inspect and export data."""


def main() -> None:
    group = sys.argv.pop(1) if len(sys.argv) > 1 else ""
    if group in ("-h", "--help"):
        print(_USAGE)
    elif group in ("agents", "envs", "evaluate", "gaze"):
        os.environ["PYTHONSAFEPATH"] = "1"  # Worker processes must not search the working folder first either.
        os.environ["GAZEGYM_PROGRAM"] = "gazegym"
        runpy.run_module(f"{group}.__main__", run_name="__main__", alter_sys=True)
    else:
        print(_USAGE, file=sys.stderr)
        sys.exit(2)
