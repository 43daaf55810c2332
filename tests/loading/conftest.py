import os
import sys
from unittest import mock

import pytest


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with an awkward name. What a test imports from it is then forgotten."""
    folder = tmp_path / "mon projet été"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with mock.patch.dict(os.environ):
        yield folder
    places = {
        name: [vars(module).get("__file__"), *vars(module).get("__path__", ())]
        for name, module in list(sys.modules.items())
        if module
    }
    for name in places:
        if any(str(place).startswith(str(tmp_path)) for place in places[name]):
            del sys.modules[name]
