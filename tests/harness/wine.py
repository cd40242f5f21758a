"""Windows builds of Python, uv and both opencodes, run under Wine.

`python -m tests.harness.wine` installs them into .cache/windows/. It needs Wine, binutils, npm and
micromamba. The ways round are for gaps in Wine 8, and none of them touches our own code.
"""

import os
import select
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import psutil

from opencode_permits._install.package.source import Source

from . import package
from .binaries import CACHE

FOLDER = CACHE / "windows"
# Outside the checkout, since it holds a link to `/` that tools such as Biome would follow.
PREFIX = Path.home() / ".cache/opencode-permits-wine"
DRIVE = PREFIX / "drive_c"
WHEELS = FOLDER / package.WHEELS.name
HOSTS = {"v2": "@opencode/cli-windows-x64@2.2.5", "v1": "opencode-windows-x64@1.18.32"}
PYTHON = r"C:\python\python.exe"
# Debian keeps these two off PATH.
_SEARCH = f"/usr/lib/wine:{os.environ['PATH']}"
WINE = shutil.which("wine64", path=_SEARCH) or shutil.which("wine")
SERVER = shutil.which("wineserver", path=_SEARCH)
SETTINGS = {
    "WINEPREFIX": str(PREFIX.resolve()),
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": "mscoree,mshtml=;winemenubuilder.exe,winedbg.exe=d",
    "LANG": "C.UTF-8",
}


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def start(*argv, env=(), cwd=None):
    """Its output is piped, since Python under Wine refuses a file."""
    return psutil.Popen(
        [WINE, *map(str, argv)],
        env={"PATH": "/usr/bin:/bin"} | SETTINGS | dict(env),
        cwd=cwd,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )


def output_of(process):
    """Waits for the process, and not for its pipe, which under Wine a sidecar inherits."""
    output, pipe = b"", process.stdout.fileno()
    while True:
        ended = process.poll() is not None
        if select.select([pipe], [], [], 0.1)[0] and (more := os.read(pipe, 65536)):
            output += more
        elif ended:
            return output.decode(errors="replace")


def run(*argv, **options):
    process = start(*argv, **options)
    output = output_of(process)
    assert process.returncode == 0, output
    return output


def boot():
    """Wine's own services would otherwise inherit the pipe of the first program, and hold it."""
    quiet = {"env": SETTINGS, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    PREFIX.mkdir(parents=True, exist_ok=True)
    subprocess.run([SERVER, "--persistent"], **quiet)
    subprocess.run([WINE, "wineboot"], check=True, **quiet)


def shut_down():
    """Ends every program of our prefix, and no other."""
    for flag in ("--kill", "--wait"):
        subprocess.run([SERVER, flag], env=SETTINGS)


def download():
    package.install()
    if not WHEELS.exists():
        pip = [*package.PIP, "download", "--only-binary=:all:", "--find-links", package.WHEELS]
        pip += ["--platform=win_amd64", "--python-version=3.12", "-c", package.LOCK]
        # pip reads markers as for this machine, so it would leave out colorama.
        wanted = [*Source(package.ROOT).requirements(), "colorama", "uv"]
        subprocess.run([*pip, "-d", FOLDER / "draft", *wanted], check=True)
        (FOLDER / "draft").rename(WHEELS)
    for line, name in HOSTS.items():
        if not (FOLDER / f"{line}/opencode.exe").exists():
            _download_host(name, FOLDER / line)
    if not (FOLDER / "python/python.exe").exists():
        create = ["micromamba", "create", "-qy", "-p", FOLDER / "python", "--platform", "win-64"]
        env = os.environ | {"CONDA_OVERRIDE_WIN": "10"}
        subprocess.run([*create, "-c", "conda-forge", "python=3.12"], env=env, check=True)


def _download_host(name, folder):
    with tempfile.TemporaryDirectory() as scratch:
        packed = subprocess.check_output(["npm", "pack", "--silent", name], cwd=scratch, text=True)
        with tarfile.open(Path(scratch, packed.strip())) as archive:
            program = archive.extractfile("package/bin/opencode.exe").read()
    # Wine aborts in this function, which only advises the system. Any harmless one can stand in.
    missing = b"DiscardVirtualMemory"
    folder.mkdir(parents=True, exist_ok=True)
    harmless = b"IsDebuggerPresent".ljust(len(missing), b"\0")
    (folder / "opencode.exe").write_bytes(program.replace(missing, harmless))


def make_prefix():
    if (PREFIX / "made").exists():
        return
    boot()
    try:
        run("winecfg", "-v", "win10")
    finally:
        shut_down()
    # `lib` is the Linux layout, and collides with `Lib`. pip hangs in Wine's WMI.
    leave_out = shutil.ignore_patterns("lib", "_wmi.pyd", "*.pdb")
    shutil.copytree(FOLDER / "python", DRIVE / "python", ignore=leave_out, dirs_exist_ok=True)
    _link_random_numbers(DRIVE / "windows/system32/bcryptprimitives.dll")
    (PREFIX / "made").touch()


def _link_random_numbers(dll):
    """opencode imports this library, which Wine lacks. Its one function is in another."""
    with tempfile.TemporaryDirectory() as scratch:
        exports = f"LIBRARY {dll.name}\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n"
        Path(scratch, "exports.def").write_text(exports)
        for argv in (
            ["as", "/dev/null", "-o", "empty.o"],
            ["objcopy", "-O", "pe-x86-64", "empty.o"],
            ["ld", "-m", "i386pep", "--shared", "-e", "0", "empty.o", "exports.def", "-o", dll],
        ):
            subprocess.run(argv, cwd=scratch, check=True)


if __name__ == "__main__":
    download()
