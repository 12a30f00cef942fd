"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from tilec.models import recognition
from tilec_runtime.errors import ArgumentError

Program = Annotated[
    str,
    typer.Argument(
        metavar="PROGRAM[:KERNEL]", help="A .tile file, the name of a bundled program, or the file of a model."
    ),
]
Values = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="name=VALUE",
        help="A literal (2.0, [20,24], None), a file (x.npy, data.npz:KEY, model.safetensors:KEY, x.bin:32x32:fp32) "
        "or generated (random:4096x1024:fp32, zeros:8x8:int32). Without any, the golden file supplies them.",
        show_default=False,
    ),
]
Target = Annotated[
    str | None, typer.Option(help="avx512, avx2, neon or scalar. By default TILEC_TARGET, else the CPU's best.")
]
Threads = Annotated[int | None, typer.Option(min=1, help="By default OMP_NUM_THREADS, else the CPUs available.")]
Ranks = Annotated[int | None, typer.Option(min=1, max=256, help="Run as this many MPI ranks, on this machine.")]
Sanitize = Annotated[
    bool, typer.Option("--sanitize", help="Build with AddressSanitizer and UBSan, and stop at their first report.")
]
Interpret = Annotated[
    bool, typer.Option("--interpret", envvar="TILEC_INTERPRET", help="Use the interpreter instead of compiled code.")
]
Grad = Annotated[
    bool, typer.Option("--grad", help="Take the kernel's gradient for all its float tensors, in the kernel's place.")
]
Wrt = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Like --grad, for this tensor alone. Repeat it, or use commas.")
]
Bits = Annotated[int | None, typer.Option(help="For a model: quantise the weights of its products to 8 or 4 bits.")]


def gradient_for(grad: bool, wrt: list[str] | None) -> tuple[str, ...] | None:
    """The names to take the gradient for, where none means all. None if the command is for the kernel itself."""
    return tuple(name.strip() for names in wrt or () for name in names.split(",")) if grad or wrt else None


def is_model(program: str, bits: int | None, **only_for_kernels: object) -> bool:
    """Whether the command was given a model. It refuses the options that do not suit what it was given."""
    if not recognition.is_model(Path(program)):
        if bits is not None:
            raise ArgumentError(f"--bits is for a model, and {program} is not one")
        return False
    for name in (name for name, value in only_for_kernels.items() if value):
        raise ArgumentError(f"--{name.replace('_', '-')} is for a kernel, and {program} is a model")
    return True
