"""The npm packages that a folder of tests has locked."""

import shutil
import subprocess

import pytest


def installed_in(folder, npm_lock):
    """Install them unless they are there, and return the folder."""
    if not shutil.which("npm"):
        pytest.skip("the JavaScript packages are installed with npm, and none is on PATH")
    installed = folder / "node_modules" / ".package-lock.json"
    locked_at = (folder / "package-lock.json").stat().st_mtime
    with npm_lock:
        if not installed.exists() or installed.stat().st_mtime < locked_at:
            subprocess.run(["npm", "ci", "--ignore-scripts", "--no-audit"], cwd=folder, check=True)
    return folder
