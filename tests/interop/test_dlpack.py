"""Tensors pass through Ember and back without a copy."""

import ctypes
import gc
import itertools
import unittest
import weakref
from typing import Any

import numpy as np
import torch
from bridge import EmberError, call
from samples import CHANGES, OWN_DTYPES, assert_equal, changed, tensors

# A capsule keeps the address of its name.
UNUSED, USED = b"dltensor", b"used_dltensor"

PYTHON = ctypes.pythonapi
PYTHON.PyCapsule_GetPointer.restype = ctypes.c_void_p
PYTHON.PyCapsule_New.restype = ctypes.py_object


class ThroughEmber:
    """Lends a tensor to Ember, and offers Ember's loan of it to `from_dlpack`."""

    def __init__(self, tensor: Any, how: str = "same") -> None:
        capsule = ctypes.py_object(tensor.__dlpack__())
        self.pointer = ctypes.c_void_p(PYTHON.PyCapsule_GetPointer(capsule, UNUSED))
        call("convert_tensor", ctypes.byref(self.pointer), how)
        PYTHON.PyCapsule_SetName(capsule, USED)

    def __dlpack__(self, **_: Any) -> Any:
        return PYTHON.PyCapsule_New(self.pointer, UNUSED, None)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)


class DLPack(unittest.TestCase):
    def test_pytorch(self) -> None:
        for (name, tensor), how in itertools.product(tensors(OWN_DTYPES).items(), CHANGES):
            for given in (tensor, changed(tensor, "transposed"), changed(tensor, "stepped")):
                with self.subTest(name=name, how=how, strides=given.stride()):
                    back, expected = (
                        torch.from_dlpack(ThroughEmber(given, how)),
                        changed(given, how),
                    )
                    assert_equal(back, expected)
                    if back.numel() > 0 and back.dtype == given.dtype:
                        self.assertEqual(back.data_ptr(), expected.data_ptr())

    def test_numpy_memory_lives_as_long_as_the_loan(self) -> None:
        array = np.arange(6.0).reshape(2, 3).copy()
        watch = weakref.ref(array)
        back = np.from_dlpack(ThroughEmber(array, "transposed"))
        array[0, 1] = 9
        del array
        gc.collect()
        self.assertIsNotNone(watch())
        self.assertEqual(back.tolist(), [[0, 3], [9, 4], [2, 5]])
        del back
        gc.collect()
        self.assertIsNone(watch())

    def test_refusals(self) -> None:
        with self.assertRaisesRegex(EmberError, "no dtype complex64"):
            ThroughEmber(torch.zeros(2, dtype=torch.complex64))
        with self.assertRaisesRegex(EmberError, "strides of 0 or more"):
            ThroughEmber(np.arange(3)[::-1])
