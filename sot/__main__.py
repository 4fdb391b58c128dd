"""The `sot` command: runs a script, and then prints a table of its jitted functions."""

import argparse
import atexit
import os
import sys
import types
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader

from sot.report.profile import Profile


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sot", description="Runs a Python script, and then prints a table of its jitted functions."
    )
    parser.add_argument("--dump", metavar="FOLDER", help="save every trace there, with an index.html")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="script.py [args]", help="what to run")
    parser.usage = "sot [-h] [--dump FOLDER] script.py [args]"
    return parser


def _print_table(profile: Profile, process: int, folder: str, dump: str | None) -> None:
    """The script may have forked, have left `folder`, or have replaced or closed its output."""
    stream = sys.__stdout__
    if os.getpid() == process and stream and not stream.closed:
        saved = f"\n\nThe report is {os.path.join(dump, 'index.html')}" if dump and profile.rows else ""
        text = f"\n{profile.table(folder)}{saved}"
        print(text.encode(stream.encoding, "replace").decode(stream.encoding), file=stream)


def _run(script: str) -> None:
    """Unlike `runpy`, this leaves the script as `__main__` for the threads and the handlers that outlast it."""
    loader, module = SourceFileLoader("__main__", script), types.ModuleType("__main__")
    module.__file__, module.__loader__ = script, loader
    code = compile(loader.get_data(script), script, "exec", dont_inherit=True)
    sys.modules["__main__"] = module
    exec(code, vars(module))


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    command = options.command[options.command[:1] == ["--"] :]
    if not command:
        parser.error("name a script to run")
    script = os.path.abspath(command[0])
    if not os.path.isfile(script):
        parser.error(f"there is no script {command[0]!r}")
    if dump := options.dump and os.path.abspath(options.dump):
        from sot.report.folder import Folder

        try:
            Folder(dump)
        except OSError as error:
            parser.error(f"cannot dump to {options.dump!r}: {error}")
        # Through the environment, worker processes dump too.
        os.environ["SOT_DUMP"] = dump

    # At exit, the script's threads have ended and its own handlers have run.
    atexit.register(_print_table, Profile().__enter__(), os.getpid(), os.getcwd(), dump)
    sys.argv = command
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    try:
        _run(script)
    except Exception as error:  # It is shown as Python shows it, without our frames.
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
