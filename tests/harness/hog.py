"""hog.py FILE MEGABYTES SECONDS [MODE…]: takes memory, and logs its start and end as work.py does.

FILE is in a probe's folder, and names the run. By MODE, it is `held` until it is let go, idles and
grows `late`, `spins` until it has had SECONDS of CPU time, or `forks` workers that share its pages.
"""

import os
import sys
import time

from work import work

file, megabytes, seconds, *modes = sys.argv[1:]


def run():
    if "late" in modes:
        time.sleep(2)
    ballast = b"x" * (int(megabytes) * 10**6)
    for _ in range(4 * ("forks" in modes)):
        if os.fork() == 0:
            time.sleep(float(seconds))
            os._exit(0)
    while "spins" in modes and time.process_time() < float(seconds):
        pass
    return ballast


work(*os.path.split(file), 0 if "spins" in modes else float(seconds), "held" in modes, run)
