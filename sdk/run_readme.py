"""run_readme.py README LANGUAGE COMMAND... runs each example of a README from the current folder, against a new server.

Each must print that something "is ready", and end on Ctrl-C.
"""

import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

from timerd.testing import Server

readme, language, *command = sys.argv[1:]
examples = re.findall(rf"```{language}\n(.*?)```", Path(readme).read_text(), re.DOTALL)
assert examples, f"{readme} has no example"
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it, and pass that on
for example in examples:
    with Server() as server:
        file = Path("example.py" if language == "python" else "example.mjs")
        file.write_text(example.replace("127.0.0.1:7070", server.address))
        run = subprocess.Popen([*command, file], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        watchdog = threading.Timer(60, run.kill)
        watchdog.start()
        line = run.stdout.readline() if run.stdout else ""
        if "consume(" in example:
            run.send_signal(signal.SIGINT)
        _, errors = run.communicate()
        watchdog.cancel()
        if not line.endswith(" is ready\n") or run.returncode not in (0, -signal.SIGINT):
            sys.exit(f"this printed {line!r} and ended with {run.returncode}:\n{example}\n{errors}")
        if left := list(server.client.list("kitchen")):
            sys.exit(f"this left {left} unacked:\n{example}")
print(f"{len(examples)} examples ran from {Path.cwd().name}")
