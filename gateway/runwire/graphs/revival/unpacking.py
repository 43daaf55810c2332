"""Reading the objects in LangGraph's msgpack.

Its serializer writes an object as a module, a name and arguments, and reads it by calling whatever
has that name. So whoever can write to a checkpoint can have `["os", "mkdir", "/tmp/x"]` called.
Its strict mode stops that, but turns into a dict each class that no annotation names.

Here a name must be a class of a kind that the serializer writes in that way:

    ["agent", "Ticket", {"number": 1}]    the project's dataclass: it is constructed
    ["shop", "Order", {"id": 7}]          a library's dataclass: its fields are set
    ["agent", "Renamed", {"number": 1}]   gone: the dict takes its place, with a warning
    ["os", "mkdir", "/tmp/x"]             refused, so the whole read fails
"""

import dataclasses
import importlib
import ipaddress
import sys
from collections import deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import ormsgpack
import structlog
from langgraph.checkpoint.serde import jsonplus
from langgraph.store.base import Item
from langgraph.types import Send
from pydantic import BaseModel
from pydantic_settings import BaseSettings

from runwire.graphs.langgraph_private import SAFE_MSGPACK_TYPES, DeltaSnapshot
from runwire.graphs.revival import classes
from runwire.graphs.revival.classes import Refused
from runwire.graphs.revival.filling import filled_dataclass, filled_model
from runwire.graphs.revival.plain_messages import plain_message

log = structlog.get_logger()

_ONE_ARGUMENT = jsonplus.EXT_CONSTRUCTOR_SINGLE_ARG
_ARGUMENTS = jsonplus.EXT_CONSTRUCTOR_POS_ARGS
_KEYWORDS = jsonplus.EXT_CONSTRUCTOR_KW_ARGS
_ISO_FORMAT = jsonplus.EXT_METHOD_SINGLE_ARG
_MODEL_V1 = jsonplus.EXT_PYDANTIC_V1
_MODEL = jsonplus.EXT_PYDANTIC_V2

_ADDRESSES = (
    ipaddress.IPv4Address,
    ipaddress.IPv4Network,
    ipaddress.IPv6Address,
    ipaddress.IPv6Network,
)
_VALUE_CLASSES: dict[int, tuple[type, ...]] = {
    _ONE_ARGUMENT: (Enum, UUID, Decimal, set, frozenset, deque, ZoneInfo, *_ADDRESSES),
    _ARGUMENTS: (Path, date, timedelta, Send),
    _KEYWORDS: (time, Item),
    _ISO_FORMAT: (datetime,),
    _MODEL_V1: (),
    _MODEL: (),
}
"""For each way to write an object, the classes whose subclasses are written in that way."""
_METHODS = {
    _ONE_ARGUMENT: "get_secret_value",
    _KEYWORDS: "_asdict",
    _MODEL_V1: "dict",
    _MODEL: "model_dump",
}
"""An object of any class is written in that way if it has this method."""

_STRICT = jsonplus.JsonPlusSerializer(allowed_msgpack_modules=None)


def unpack_object(code: int, data: bytes) -> Any:
    """An `ext_hook`. ormsgpack hides what that raises, so a refusal is logged here."""
    if code == jsonplus.EXT_DELTA_SNAPSHOT:
        return DeltaSnapshot(_unpack(data))
    if code not in _VALUE_CLASSES:  # A NumPy array, say, which names no class.
        return _STRICT.loads_typed(("msgpack", ormsgpack.packb(ormsgpack.Ext(code, data))))
    module, name, stored, *_ = _unpack(data)
    if code == _MODEL and (message := plain_message(module, name, stored)):
        return message
    try:
        make = _maker(code, module, name)
    except Refused as refusal:
        log.error("stored_value_refused", name=f"{module}.{name}"[:200], cause=str(refusal))
        raise
    if make is None:
        _warn_once(f"{module}.{name}"[:200], "there is no such class to make")
        return stored
    try:
        return make(stored)
    except Exception as error:
        _warn_once(f"{module}.{name}"[:200], type(error).__name__)
        return stored


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=unpack_object, option=ormsgpack.OPT_NON_STR_KEYS)


def _maker(code: int, module: str, name: str) -> Callable[[Any], object] | None:
    if (module, name) in SAFE_MSGPACK_TYPES:
        # Python 3.13 alone has `pathlib._local`.
        home = importlib.import_module(module.removesuffix("._local"))
        return partial(_construct, code, getattr(home, name))
    found = classes.find(module, name)
    if not callable(found):
        return None
    if not isinstance(found, type) or not _is_written_as(code, found):
        raise Refused("it is not a class of data")
    is_named_tuple = code == _KEYWORDS and issubclass(found, tuple)
    is_plain_value = code == _ONE_ARGUMENT or issubclass(found, _VALUE_CLASSES[code])
    # The constructor of settings can be told to read any file.
    is_trusted = classes.is_own(found) and not issubclass(found, BaseSettings)
    if is_trusted or is_plain_value or is_named_tuple:
        return partial(_construct, code, found)
    return _filler(found)


def _is_written_as(code: int, cls: type) -> bool:
    # One with the fields `node` and `arg` is taken for a `Send`, and written with those.
    if code in (_KEYWORDS, _ARGUMENTS) and dataclasses.is_dataclass(cls):
        return True
    has_method = code in _METHODS and callable(getattr(cls, _METHODS[code], None))
    return has_method or issubclass(cls, _VALUE_CLASSES[code])


def _construct(code: int, cls: Any, stored: Any) -> object:
    if code == _ONE_ARGUMENT:
        return cls(stored)
    if code == _ISO_FORMAT:
        return cls.fromisoformat(stored)
    if code == _KEYWORDS:
        return cls(**stored)
    if code == _ARGUMENTS:
        is_send_with_timeout = cls is Send and len(stored) == 3
        return cls(*stored[:2], timeout=stored[2]) if is_send_with_timeout else cls(*stored)
    try:
        return cls(**stored)
    except Exception:  # As LangGraph does, keep a model that no longer passes its own checks.
        return cls.model_construct(**stored) if code == _MODEL else cls.construct(**stored)


def _filler(cls: type) -> Callable[[Any], object] | None:
    if issubclass(cls, BaseModel):
        return partial(filled_model, cls)
    if dataclasses.is_dataclass(cls):
        return partial(filled_dataclass, cls)
    old_pydantic = sys.modules.get("pydantic.v1")
    if old_pydantic and issubclass(cls, old_pydantic.BaseModel):
        return lambda stored: old_pydantic.BaseModel.construct.__func__(cls, **stored)
    return None


@lru_cache(1000)
def _warn_once(name: str, cause: str) -> None:
    log.warning("stored_value_left_as_data", name=name, cause=cause)
