"""The wheel's `dqn` command, which replaces this process with the trainer."""

import os
import signal
import sys

from . import native


def main() -> None:
    for signum in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec inherits that
        signal.signal(signum, signal.SIG_DFL)
    executable = str(native.find_executable())
    environment = {"DQN_SPARE_PYTHON": sys.executable} | native.make_environ()
    os.execve(executable, [executable, *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
