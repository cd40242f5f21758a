import psutil

from .wait import until


def freeze(process):
    """Returns once `process` has stopped.

    One thread takes the signal and stops the rest. On a busy machine that thread may wait for a
    core while the others go on reading and answering.
    """
    process.suspend()
    until(lambda: process.status() == psutil.STATUS_STOPPED)
