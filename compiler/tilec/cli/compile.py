"""`tilec compile`: compiles a model, and saves it."""

from pathlib import Path
from typing import Annotated

import typer

from tilec.cli.output import say
from tilec.cli.parameters import Bits, Target
from tilec_runtime.errors import ArgumentError

Source = Annotated[
    str, typer.Argument(metavar="MODEL", help="An .onnx file, a .pt2 file of torch.export, or a saved model.")
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="By default the model's name with .tilec, in this folder."),
]


def compile_model(source: Source, output: Output = None, bits: Bits = None, target: Target = None) -> None:
    """Compile a whole model to one file, which runs with no compiler."""
    from tilec.cli.model_reports import opened
    from tilec.models.recognition import SAVED_SUFFIX, is_model, is_saved

    output = output or Path(Path(source).stem + SAVED_SUFFIX)
    if not is_model(Path(source)):
        raise ArgumentError(
            f"{source} is not a model; `tilec compile` takes an .onnx file, a .pt2 file or a saved model"
        )
    if not output.parent.is_dir():
        raise ArgumentError(f"cannot write {output}: there is no directory {output.parent}")
    if output.is_file() and not is_saved(output):
        raise ArgumentError(f"{output} is not a saved model, so it is not replaced; choose another name, or delete it")
    model, _ = opened(source, None, bits, target)
    model.save(output)
    for side, ports in (("input", model.inputs), ("output", model.outputs)):
        for port in ports:
            say((side.ljust(8), "bold"), str(port))
    say(f"wrote {output} ({output.stat().st_size / 1e6:.1f} MB)")
