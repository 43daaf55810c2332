"""Builds the console from `static/` into the package, for wheels, sdists and editable installs."""

import shutil
import subprocess
from hashlib import sha256
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

BUILT = "gateway/runwire/static"
_SOURCES = ("src/**/*", "public/*", "*.html", "*.json", "*.ts")


class ConsoleHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        try:
            build_console(Path(self.root))
        except (FileNotFoundError, subprocess.CalledProcessError) as error:
            # The gateway works without its console, and `/` then says how to get it.
            self.app.display_warning(f"Runwire's console was not built: {error}")
        build_data["artifacts"].append(f"/{BUILT}")


def build_console(root: Path) -> None:
    """Build the console, unless the one that is there came from these very sources."""
    static, stamp = root / "static", root / BUILT / "sources.sha256"
    fingerprint = _fingerprint(static)
    if stamp.is_file() and stamp.read_text() == fingerprint:
        return
    install_packages(static)
    _npm(static, "run", "build:console")
    stamp.write_text(fingerprint)


def install_packages(static: Path) -> None:
    """Install what the lock file names. Unlike `npm ci`, this keeps what is already right."""
    _npm(static, "install", "--no-save", "--include=dev", "--ignore-scripts", "--no-audit")


def _fingerprint(static: Path) -> str:
    digest = sha256()
    for path in sorted(path for pattern in _SOURCES for path in static.glob(pattern)):
        if path.is_file():
            digest.update(path.relative_to(static).as_posix().encode())
            digest.update(sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def _npm(static: Path, *arguments: str) -> None:
    if not (npm := shutil.which("npm")):
        raise FileNotFoundError("npm is not on PATH")
    subprocess.run([npm, *arguments], cwd=static, check=True)
