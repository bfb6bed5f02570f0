"""Calls the functions of bridge.cpp."""

import ctypes
import os
import tempfile
import unittest
from pathlib import Path
from typing import Any

BUILD = Path(os.environ["EMBER_BUILD"])
LIBRARY = ctypes.PyDLL(f"{BUILD}/tests/interop/libinterop_bridge.so")


class EmberError(Exception):
    """What the C++ side threw."""


def call(name: str, *arguments: Any) -> None:
    function = LIBRARY[name]
    function.restype = ctypes.c_char_p
    passed = [os.fsencode(value) if isinstance(value, str | Path) else value for value in arguments]
    if (message := function(*passed)) is not None:
        raise EmberError(message.decode())


class TestInFolder(unittest.TestCase):
    """Each test gets an empty folder."""

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
