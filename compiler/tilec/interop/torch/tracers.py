"""Notices when PyTorch follows a call, which `tilec.pytorch` then takes over. Nothing here imports PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from tilec_runtime.errors import ArgumentError

IS_DYNAMO_TRACING = '$getattr($modules.get("torch.compiler"), "is_dynamo_compiling", $bool)()'
"""Source text, since Dynamo would take a function's frame for one more to compile."""


def refuse_proxy(name: str, thing: object) -> None:
    if isinstance(thing, getattr(sys.modules.get("torch.fx"), "Proxy", ())):
        raise ArgumentError(f"`{name}` is followed by torch.fx, which knows no shapes; use make_fx or torch.export")


def refuse_tangent(name: str, tensor: Any) -> None:
    torch = sys.modules["torch"]
    if tensor.layout == torch.strided and torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise forward_mode_error(f"`{name}`")


def forward_mode_error(what: str) -> ArgumentError:
    return ArgumentError(
        f"{what} is followed by forward-mode differentiation, which kernels lack; "
        "use reverse mode, as torch.func.jacrev and torch.autograd.functional.jvp do"
    )


def is_followed(tensor: Any) -> bool:
    return needs_gradient(tensor) or is_transformed(tensor) or is_traced(tensor)


def needs_gradient(tensor: Any) -> bool:
    return bool(tensor.requires_grad and sys.modules["torch"].is_grad_enabled())


def is_transformed(tensor: Any) -> bool:
    return bool(sys.modules["torch"]._C._functorch.is_functorch_wrapped_tensor(tensor))


def is_traced(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    is_fake = torch._C._dispatch_keys(tensor).has(
        torch._C.DispatchKey.Python
    ) and torch._subclasses.fake_tensor.is_fake(tensor)
    is_scripted = torch._C._is_tracing() and not _is_in_autograd_function()
    return bool(is_fake or is_scripted or torch._C._len_torch_dispatch_stack() or _has_pre_dispatch_mode())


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
    """A quick function that is true whenever a plain tensor may be traced or transformed, or have a tangent."""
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
    keep_frames_from_dynamo(function)


def keep_frames_from_dynamo(function: Callable[..., Any]) -> None:
    """Dynamo may still trace it as part of its caller."""
    frames = sys.modules.get("torch._C._dynamo.eval_frame")
    if frames and hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
