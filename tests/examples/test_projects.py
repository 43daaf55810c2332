"""What holds for every example."""

import json

import pytest

from tests.examples import projects

pytestmark = pytest.mark.parametrize("name", projects.NAMES)


async def test_its_types_check(prepare, name):
    projects.npm(await prepare(projects.install, name), "run", "check")


def test_its_lock_file_names_no_registry(name):
    lock = json.loads((projects.EXAMPLES / name / "package-lock.json").read_text())
    sources = {package.get("resolved") for package in lock["packages"].values()}
    assert sources <= {None, "file:../../static"}
