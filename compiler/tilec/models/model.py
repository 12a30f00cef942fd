"""The model object that users call."""

from __future__ import annotations

import dataclasses
import io
import math
import os
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tilec.diagnostics import without_own_frames
from tilec.frontend.files import compile_lock
from tilec.graph.sizes import evaluate_all
from tilec.ir.index import Symbol
from tilec.jit.binding.arguments import Array
from tilec.jit.binding.packed import zeroed_memory
from tilec.jit.binding.results import array_allocator
from tilec.jit.cache import eviction
from tilec.jit.options import Options, checked_options
from tilec.models import files, signature
from tilec.models.files import Native
from tilec.models.module import Bytes, Module, Port
from tilec.pickles import reduced
from tilec.whole_files import whole_file
from tilec_runtime import launch
from tilec_runtime.driver import Driver, failure
from tilec_runtime.errors import ArgumentError, ToolchainError

if TYPE_CHECKING:
    from tilec.models.assembly import Reference

_MOST_BYTES = 1 << 46


class _Sized(NamedTuple):
    """All that the shapes of a call's inputs decide."""

    sizes: dict[Symbol, int]
    arena_bytes: int
    allocators: list[Callable[[], Array]]
    run: Callable[..., int] | None
    """None for the interpreter."""
    driver: Driver | None = None
    """It keeps the code loaded for a call that is running when the model is rebuilt."""


class Model:
    """What `tilec.compile` gives. Call it with NumPy arrays or torch tensors, in order or by name.

    Threads may share it.
    """

    def __init__(
        self,
        module: Module,
        weights: Bytes,
        settings: Options | None = None,
        native: Native | None = None,
        reference: Reference | None = None,
    ) -> None:
        self.module, self.weights, self.settings, self.reference = module, weights, settings or Options(), reference
        self._native = native
        self._driver: Driver | None = None
        self._by_shapes: dict[Hashable, _Sized] = {}
        self._idle_arenas: list[Bytes] = []
        self._interpreter: Any = None

    @property
    def inputs(self) -> tuple[Port, ...]:
        """The `name`, `dtype` and `shape` of each."""
        return self.module.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self.module.outputs

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, ports)) for ports in (self.inputs, self.outputs))
        return f"<tilec model {self.module.name}({inputs}) -> {outputs}>"

    @without_own_frames
    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        """One result, or a tuple of them. They are tensors if any argument is."""
        given = signature.in_order(self.module, arguments, keywords)
        results = self.run(list(map(signature.contiguous, self.module.inputs, given)))
        if adapter := signature.adapter_among(given):
            results = list(map(adapter.from_array, results))
        return results[0] if len(results) == 1 else tuple(results)

    def run(self, inputs: Sequence[Array], nanoseconds: Array | None = None) -> list[Array]:
        """For tilec's own use. It takes what `signature.contiguous` gives, and may add up the time of each call."""
        shapes = tuple([array.shape for array in inputs])
        sized = self._by_shapes.get(shapes) or eviction.insert(
            self._by_shapes, shapes, self._sized(shapes), eviction.MODEL_SIZES
        )
        arena = self._arena(sized.arena_bytes)
        try:
            outputs = [allocate() for allocate in sized.allocators]
            operands = [arena, self.weights, *inputs, *outputs]
            if not sized.run:
                self._interpreter.run(operands, sized.sizes)
            elif sized.run(list(map(id, operands)), 0 if nanoseconds is None else nanoseconds.ctypes.data):
                raise failure(self.prepare().sites)
            return outputs
        finally:
            self._idle_arenas.append(arena)

    def options(self, *, target: str | None = None, threads: int | None = None, interpret: bool | None = None) -> Model:
        """The same model, built or run another way. The two share their weights."""
        settings = dataclasses.replace(self.settings, **checked_options(target, threads, interpret, None, None, None))
        other = Model(self.module, self.weights, settings, self._native, self.reference)
        other._driver = self._driver if settings.target == self.settings.target else None
        return other

    @without_own_frames
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, which `tilec.load` reads. It appears whole or not at all."""
        native = self.prepare()
        with whole_file(Path(path)) as stream:
            files.write(stream, self.module, self.weights, native)

    def __reduce__(self) -> tuple[Any, ...]:
        files.write(stream := io.BytesIO(), self.module, self.weights, self.prepare())
        return reduced("model", stream.getvalue(), self.settings.as_data())

    def __copy__(self) -> Model:
        return self

    def __deepcopy__(self, _memo: Any) -> Model:
        return self

    def prepare(self) -> Native:
        """For tilec's own use. It loads the native code, and first builds it unless what the model holds will do."""
        if not self._driver:
            with compile_lock:
                if not self._driver:
                    self._native, self._driver = self._loaded()
        assert self._native is not None
        return self._native

    def rebuild(self) -> None:
        """For tilec's own use. Later calls run code that is built with the tuning records as they are now."""
        from tilec.graph.building import kernel_of
        from tilec.models.native import build

        with compile_lock:
            for call in self.module.calls:
                kernel_of(call).specialiser.clear()
            native = build(self.module, self.settings.runnable_target)
            self._native, self._driver, self._by_shapes = native, Driver(native.binaries), {}

    def _arena(self, size: int) -> Bytes:
        """One that no other call is using."""
        try:
            arena = self._idle_arenas.pop()
        except IndexError:
            arena = zeroed_memory(0)
        try:
            return arena if len(arena) >= size else zeroed_memory(max(size, len(arena) * 3 // 2))
        except OSError:
            raise MemoryError(f"{self.module.name} needs {size:,} bytes for inputs of these sizes") from None

    def _loaded(self) -> tuple[Native, Driver]:
        target, held = self.settings.runnable_target, self._native
        if held and held.binaries.target is target and held.is_best:
            try:
                return held, Driver(held.binaries)
            except ToolchainError:  # It may have been linked with a later C library.
                held = None
        from tilec.models.native import build  # Loading a saved model does without the compiler.

        try:
            native = build(self.module, target)
        except ToolchainError as error:
            if not held or self.settings.target:
                reason = f"{self.module.name} holds no code that this tilec can run on this CPU, so it must be built"
                raise ToolchainError(f"{reason}, but {error}") from None
            native = held  # It runs here, if not as fast as it could.
        return native, Driver(native.binaries)

    def _sized(self, shapes: Sequence[tuple[int, ...]]) -> _Sized:
        module, interprets = self.module, self.settings.interprets
        sizes = signature.bind_sizes(module, shapes, () if interprets else self.prepare().requirements)
        arena_bytes, results = (
            module.arena_bytes.evaluate(sizes),
            [evaluate_all(each.shape, sizes) for each in module.outputs],
        )
        if max(arena_bytes, *map(math.prod, results)) > _MOST_BYTES:
            raise ArgumentError(
                f"inputs of the shapes {[list(shape) for shape in shapes]} need more memory than there is"
            )
        allocators = [array_allocator(shape, port.dtype) for shape, port in zip(results, module.outputs, strict=True)]
        if interprets:
            from tilec.models.interpreting import Interpreter

            self._interpreter = self._interpreter or Interpreter(module)
            return _Sized(sizes, arena_bytes, allocators, None)
        driver = self._driver
        assert driver is not None
        operands = [launch.Operand(is_ndarray=True)] * (2 + len(shapes) + len(results))
        run = driver.bind(0, [sizes[each] for each in module.sizes], operands, self.settings.thread_count)
        return _Sized(sizes, arena_bytes, allocators, run, driver)


def load(path: Path, settings: Options | None = None) -> Model:
    """A saved model, with its weights mapped. Its native code is not yet loaded."""
    module, weights, native = files.read(files.mapped(path), str(path))
    return Model(module, weights, settings, native)


def unpickled(data: bytes, settings: dict[str, Any]) -> Model:
    (memory := zeroed_memory(len(data)))[:] = np.frombuffer(data, np.uint8)
    module, weights, native = files.read(memory, "the pickled model")
    return Model(module, weights, Options.from_data(settings), native)


def ready(model: Model) -> Model:
    """The model, once its first call has nothing left to build."""
    if not model.settings.interprets:
        model.prepare()
    return model
