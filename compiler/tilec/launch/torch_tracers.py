"""PyTorch's tracers and transforms, to which a kernel's call is invisible. Nothing here imports PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from tilec_runtime.errors import ArgumentError

_ADVICE = "register the kernel as a custom op"

IS_DYNAMO_TRACING = '$getattr($modules.get("torch.compiler"), "is_dynamo_compiling", $bool)()'
"""Source text, since Dynamo would take a function's frame for one more to compile."""


def refuse_proxy(name: str, thing: object) -> None:
    if isinstance(thing, getattr(sys.modules.get("torch.fx"), "Proxy", ())):
        raise _unseen(name, "torch.fx")


def refuse_watched(name: str, tensor: Any) -> None:
    torch = sys.modules["torch"]
    if torch._C._is_tracing() and not _is_in_autograd_function():
        raise _unseen(name, "torch.jit.trace")
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise _unseen(name, "a torch.func transform such as vmap, grad or jvp")
    if torch._C._len_torch_dispatch_stack() or _has_pre_dispatch_mode():
        raise _unseen(name, "torch.export, make_fx or another dispatch mode")
    if tensor.layout == torch.strided and torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise _unseen(name, "forward-mode differentiation")


def _unseen(name: str, watcher: str) -> ArgumentError:
    return ArgumentError(f"`{name}` is followed by {watcher}, which cannot see into a kernel; {_ADVICE}")


def _is_in_autograd_function() -> bool:
    """A trace records that as one call. It turns forward gradients off, as otherwise only inference mode does."""
    torch = sys.modules["torch"]
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def _has_pre_dispatch_mode() -> bool:
    """`torch.export` keeps its modes on a stack of their own."""
    core = sys.modules["torch"]._C
    key = core.DispatchKey.PreDispatch
    return bool(
        core._dispatch_tls_is_dispatch_key_included(key) and not core._dispatch_tls_is_dispatch_key_excluded(key)
    )


def watch_test() -> Callable[[], Any]:
    """A quick function that is true whenever `refuse_watched` may refuse a tensor that has storage."""
    torch = sys.modules["torch"]
    core, forward_ad = torch._C, torch.autograd.forward_ad
    tracing, transforms = core._is_tracing, core._are_functorch_transforms_active
    modes, function_modes = core._len_torch_dispatch_stack, core._is_torch_function_mode_enabled
    return lambda: (
        tracing()
        or transforms()
        or modes()
        or forward_ad._current_level >= 0
        or (function_modes() and _has_pre_dispatch_mode())
    )


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    """Has `torch.compile` break its graph at the function, and leave alone all that it calls.

    `torch.compiler.disable` does that with a wrapper, which would slow every call. This needs torch 2.7 to be imported.
    """
    function._torchdynamo_disable = True  # type: ignore[attr-defined]
    frames = sys.modules.get("torch._C._dynamo.eval_frame")
    if frames and hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def untraced(function: Callable[..., Any]) -> Any:
    """For a function that finds itself traced after all, because PyTorch was imported after it was hidden."""
    hide_from_dynamo(function)
    return sys.modules["torch"].compiler.disable(function)


hide_from_dynamo(untraced)
