"""What every service under test needs: a place for its files, a port, and patience."""

import fcntl
import hashlib
import random
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".tools"
# Below the kernel's range for outgoing connections, so a port stays free while its server restarts.
PORTS = range(20000, 32000)


class ServiceError(Exception):
    pass


def free_port():
    """Test processes run side by side, so each holds a lock on the ports that it has given out."""
    locks, given = _port_locks()
    while True:
        port = random.SystemRandom().choice(PORTS)
        with suppress(BlockingIOError, PermissionError):
            fcntl.lockf(locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            if port not in given and is_free(port):
                given.add(port)
                return port


@cache
def _port_locks():
    TOOLS.mkdir(exist_ok=True)
    return (TOOLS / "ports.lock").open("a"), set()


def is_free(port):
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def wait_until(condition, timeout=60.0, what=None, interval=0.1):
    """The first true value of `condition()`. `what` names it in the failure, and may be a function."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what() if callable(what) else what or condition}")
        time.sleep(interval)
    return value


def built_once(name, recipe, build):
    """A folder of .tools/ that `build(folder)` fills, anew only when the bytes of `recipe` change."""
    folder = TOOLS / f"{name}-{hashlib.sha256(recipe).hexdigest()[:8]}"
    TOOLS.mkdir(exist_ok=True)
    with open(TOOLS / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            (folder / "complete").touch()
    return folder


def run_tool(*command):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise ServiceError(f"{command[0]} failed:\n{done.stdout[-3000:]}")


def maven_classpath(name, pom):
    """The jars that a pom depends on."""
    for program in ("java", "mvn"):
        if not shutil.which(program):
            raise ServiceError(f"`{program}` is not on the PATH: Apache Kafka needs Java 17 or later, and Maven")

    def fetch(folder):
        options = ["-DincludeScope=runtime", f"-DoutputDirectory={folder}"]
        run_tool("mvn", "--batch-mode", "--quiet", "--file", pom, "dependency:copy-dependencies", *options)

    return f"{built_once(name, pom.read_bytes(), fetch)}/*"
