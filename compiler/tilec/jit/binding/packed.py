"""`tilec.Packed`: a weight matrix, perhaps quantised, in the memory layout that the product routines read."""

from __future__ import annotations

import mmap
from typing import Any

import numpy as np

from tilec.ir.packing import LINE, Encoding, Packing
from tilec.pickles import reduced, restores
from tilec_runtime.platform import system

Array = np.ndarray[Any, Any]
_HUGE_PAGE = 2 << 20


class Packed:
    """What `tilec.pack` gives. It never changes. `numpy.asarray` gives the matrix that it stands for."""

    __slots__ = ("_data", "_key", "_packing")

    def __init__(self, packing: Packing, data: Array) -> None:
        data.flags.writeable = False
        self._packing, self._data = packing, data
        self._key = f"packed {packing.encoding.name} {packing.rows} {packing.columns} {packing.size}"

    def __repr__(self) -> str:
        return f"<tilec packed matrix {list(self.shape)} of {self._packing.encoding}>"

    def __reduce__(self) -> tuple[Any, ...]:
        packing = self._packing
        return reduced(
            "packed matrix", list(vars(packing.encoding).values()), packing.rows, packing.columns, self._data
        )

    @staticmethod
    def copy_of(packing: Packing, data: Array) -> Packed:
        own = zeroed_memory(packing.size)
        own[:] = data
        return Packed(packing, own)

    def __deepcopy__(self, _memo: Any) -> Packed:
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        from tilec.ir.unpacking import unpacked_rows

        if copy is False:
            raise ValueError("a packed matrix cannot be viewed as an array without a copy")
        return unpacked_rows(self._packing, self._data, np.arange(self.shape[0])).astype(dtype or self.dtype)

    @property
    def shape(self) -> tuple[int, int]:
        return self._packing.rows, self._packing.columns

    @property
    def dtype(self) -> np.dtype[Any]:
        """float32, if it holds codes."""
        return self._packing.encoding.dtype.numpy

    @property
    def nbytes(self) -> int:
        return self._data.nbytes

    @property
    def data(self) -> memoryview:
        """The bytes that an exported kernel takes in its place."""
        return self._data.data


@restores("packed matrix")
def _restored(encoding: list[Any], rows: int, columns: int, data: Array) -> Packed:
    return Packed.copy_of(Packing(Encoding(*encoding), rows, columns), data)


def zeroed_memory(size: int) -> Array:
    """It starts on a cache line. Products stream a matrix faster from huge pages, so a large one asks for those."""
    if size < _HUGE_PAGE:
        memory, alignment = np.zeros(size + LINE, np.uint8), LINE
    else:
        pages = mmap.mmap(-1, size + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        memory, alignment = np.frombuffer(pages, np.uint8), _HUGE_PAGE
    memory = memory[-memory.ctypes.data % alignment :][:size]
    if size >= _HUGE_PAGE:
        system.ask_for_huge_pages(memory.ctypes.data, size - size % _HUGE_PAGE)
    return memory
