import os
import select
import signal
import subprocess
import sys

import pytest
from support import slow

pty = pytest.importorskip("pty")
termios = pytest.importorskip("termios")

SCRIPT = """
import sys
import aadmc as am
option = am.Barrier("call", 100, 1.0, 95, "down-out", 365)
am.MonteCarlo(10**11, sampler=sys.argv[1]).greeks(option, am.BlackScholes(100, 0.2, 0.05))
"""


@pytest.mark.parametrize("sampler", ["pseudo", slow("auto")])
def test_a_long_run_shows_progress_on_a_terminal_and_stops_on_ctrl_c(sampler):
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    restore = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen([sys.executable, "-c", restore + SCRIPT, sampler], stderr=terminal) as process:
        try:
            shown = b""
            while b"Simulating" not in shown:
                assert select.select([reader], [], [], 120)[0], shown
                shown += os.read(reader, 4096)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT
        finally:
            process.kill()
            os.close(reader), os.close(terminal)
