"""Starting the command, and finding and ending the processes that it starts."""

import contextlib
import subprocess
import sys
import time

import psutil

COMMAND = [sys.executable, "-m", "ehrshift"]


def ehrshift(folder, *arguments, **options):
    return subprocess.run([*COMMAND, *arguments], cwd=folder, capture_output=True, text=True, timeout=900, **options)


def wait_for(condition, process=None, every=0.01, patience=300):
    deadline = time.monotonic() + patience  # only so that a hang ends
    while not (found := condition()):
        assert process is None or process.poll() is None, "the process ended first"
        assert time.monotonic() < deadline
        time.sleep(every)
    return found


def descendants(process, title=""):
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if " ".join(child.cmdline()).startswith(title):
                found.append(child)
    return found


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill_tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [psutil.Process(process.pid), *descendants(process)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()
