"""work.py FOLDER NAME SECONDS [held]: a command that logs its own start and end.

When held, it first waits for a file named after it, or one named "all", to appear in FOLDER.
"""

import os
import signal
import sys
import time


def work(folder, name, seconds, held, prepare=lambda: None):
    def log(event):
        with open(f"{folder}/log", "a") as file:  # noqa: PTH123 (pathlib would delay the start)
            file.write(f"{time.time()} {event} {name}\n")

    log("start")
    try:
        _kept = prepare()
        deadline = time.time() + 200
        while held and not {name, "all"} & set(os.listdir(folder)) and time.time() < deadline:  # noqa: PTH208
            time.sleep(0.02)
        time.sleep(seconds)
    finally:
        log("end")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    work(sys.argv[1], sys.argv[2], float(sys.argv[3]), len(sys.argv) > 4)
