"""Installs and builds the npm projects in `examples/`, on Node 22."""

import os
import shutil
import subprocess
import tarfile
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from hatch_build import install_packages
from tests.support.process import ROOT

EXAMPLES = ROOT / "examples"
STATIC = ROOT / "static"
NAMES = sorted(manifest.parent.name for manifest in EXAMPLES.glob("*/package.json"))

_NO_TELEMETRY = {
    "COPILOTKIT_TELEMETRY_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "EXPO_NO_TELEMETRY": "1",
    "EXPO_OFFLINE": "1",
}


@cache
def node_environment():
    """An environment whose `node` is 22 or later. `.ci/run` links one as `node22`."""
    for node in filter(None, map(shutil.which, ("node", "node22"))):
        version = subprocess.check_output([node, "--version"], text=True)
        if int(version.removeprefix("v").partition(".")[0]) >= 22:
            path = f"{Path(node).resolve().parent}{os.pathsep}{os.environ['PATH']}"
            return os.environ | _NO_TELEMETRY | {"PATH": path}
    pytest.skip("the examples need Node.js 22 or later, as `node` or `node22` on PATH")


def npm(folder, *arguments):
    subprocess.run(["npm", *arguments], cwd=folder, env=node_environment(), check=True)


def install(name):
    """Install what its lock file names, unless that is there. Returns the example's folder."""
    folder = EXAMPLES / name
    if _is_stale(folder / "node_modules/.package-lock.json", [folder / "package-lock.json"]):
        install_packages(STATIC)  # npm compiles `runwire` as it packs it.
        npm(folder, "ci", "--ignore-scripts", "--no-audit")
    if (package := folder / "node_modules/runwire").exists():
        _refresh(package)
    return folder


def build(name):
    """Build it, unless nothing has changed since. Returns the folder of the built site."""
    folder = install(name)
    stamps = [*folder.glob("node_modules/.package-lock.json"), *folder.glob("node_modules/runwire")]
    if _is_stale(folder / "dist/index.html", [*_sources(folder), *stamps]):
        npm(folder, "run", "build")
    return folder / "dist"


def _refresh(package):
    """npm does not notice a change in `static/`, so put what it packs now in the copy's place."""
    stamp = package / ".packed"
    if not _is_stale(stamp, _sources(STATIC)):
        return
    install_packages(STATIC)
    with TemporaryDirectory() as scratch:
        npm(STATIC, "pack", "--silent", "--pack-destination", scratch)
        with tarfile.open(next(Path(scratch).glob("*.tgz"))) as packed:
            packed.extractall(scratch, filter="data")
        shutil.rmtree(package)
        shutil.move(Path(scratch, "package"), package)
    stamp.touch()


def _sources(folder):
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=folder, text=True).splitlines()
    return [folder / name for name in names]


def _is_stale(made, sources):
    return not made.exists() or any(
        not source.exists() or source.stat().st_mtime > made.stat().st_mtime for source in sources
    )
