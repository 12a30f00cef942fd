"""A model as the sources of a C library that needs no Python. The texts around what is generated are in templates/."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from string import Template

import numpy as np

from tilec.codegen.expressions import Expressions
from tilec.codegen.functions import wrapped
from tilec.codegen.text import Names, comment, string
from tilec.graph.driver.linking import Linker
from tilec.graph.sizes import Requirement, estimate
from tilec.ir.index import Atom, Index, Symbol, index, product
from tilec.ir.signature import SAFE_MAGNITUDE
from tilec.models.module import Bytes, Module, Port, checksum
from tilec.models.native import link
from tilec.models.signature import bounds
from tilec_runtime import routines
from tilec_runtime.driver import optional_flags
from tilec_runtime.errors import ArgumentError
from tilec_runtime.targets import Target

_TEMPLATES = Path(__file__).with_name("templates")
_SHOWN = 4  # elements of each output, by the example
_OWN_NAMES = "model threads weights calls main free exit atoi atoll printf strlen strncmp fabs"
_FEATURE_OF_FLAG = {"-DTC_FAST_BF16": "avx512bf16", "-DTC_CONVERTS_BF16": "avx512bf16"}
_IMPLIED_BY_AVX2 = "f16c"  # and unknown to older compilers' test


def library_name(module: Module, given: str | None) -> str:
    """What the files and the functions are named after."""
    if given is None:
        name = re.sub(r"[^a-z0-9]+", "_", module.name.lower())[:40].strip("_") or "model"
        return f"{name}_model" if name in ("example", "tilec") else name
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_]{0,47}", given) or given.lower() in ("example", "tilec"):
        raise ArgumentError(
            f"cannot export under the name {given!r}; "
            "use up to 48 ASCII letters, digits and _, but not 'example' or 'tilec'"
        )
    return given


def standalone(
    module: Module, weights: Bytes, target: Target, name: str, *, for_this_cpu: bool
) -> dict[str, str | memoryview]:
    """The files of the export, but for the runtime's headers. `for_this_cpu` allows all that this CPU has."""
    source, required = link(module, target, Linker(for_export=True))
    libraries = routines.with_dependencies(each for kernel in source.kernels for each in kernel.code.routines)
    flags = (*target.flags, *(optional_flags(target, libraries) if for_this_cpu else ()))
    kernels = {
        f"kernels/{kernel.function}.c": kernel.code.text.replace('\n#include "tilec/', '\n#include "../tilec/')
        for kernel in source.kernels
    }
    includes = [
        *(line for each in libraries for line in routines.definitions(each)),
        "",
        *(f'#include "{path}"' for path in kernels),
    ]
    tables = [
        *wrapped(
            "static void *const tc_kernels[] = {", (f"(void *){kernel.function}" for kernel in source.kernels), "};"
        ),
        *wrapped(
            "static const char *const tc_sites[] = {", [string(f"in {site}: ") for site in source.sites] or ['""'], "};"
        ),
    ]
    interface = _Interface(module, f"tilec_{name}")
    fields = {
        "name": name,
        "prefix": f"tilec_{name}",
        "target": target.name,
        "macro": target.macro,
        "cpu_flags": " ".join(flags),
        "cpu_checks": _indented(_cpu_checks(flags)),
        "includes": "\n".join(dict.fromkeys(includes)),
        "driver": source.text,
        "tables": "\n".join(tables),
        "weight_bytes": len(weights),
        "checksum": checksum(weights),
        **interface.for_library([*bounds(module), *module.requirements, *required]),
        **interface.for_example(),
    }
    names = {"header.h": f"{name}.h", "library.c": f"{name}.c", "example.c": "example.c", "Makefile": "Makefile"}
    texts = {path: Template((_TEMPLATES / each).read_text("utf-8")).substitute(fields) for each, path in names.items()}
    return {**texts, **kernels, f"{name}.weights": weights.data}


def _cpu_checks(flags: Iterable[str]) -> Iterator[str]:
    """Only x86 has a test that needs no more than the compiler."""
    features = (_FEATURE_OF_FLAG.get(flag, flag.removeprefix("-m")) for flag in flags if "=" not in flag)
    for feature in dict.fromkeys(each for each in features if each != _IMPLIED_BY_AVX2):
        yield "if (!tc_has_avxvnni())" if feature == "avxvnni" else f'if (!__builtin_cpu_supports("{feature}"))'
        yield f'    return tc_refuse("this CPU cannot run the model", "it lacks {feature}");'


class _Interface:
    """The parameters of the library's functions, and the C that speaks of them."""

    def __init__(self, module: Module, prefix: str) -> None:
        self._module, self._prefix, self._names = module, prefix, Names()
        self._c = Expressions(self._names)
        for word in (
            *_OWN_NAMES.split(),
            prefix,
            *(f"{prefix}_{verb}" for verb in ("open", "run", "shapes", "error", "close")),
        ):
            self._names.declare(word, word)
        self._sizes = [self._names.declare(symbol, symbol.name) for symbol in module.sizes]
        self._inputs, self._outputs = (
            {self._names.declare(object(), port.name): port for port in ports}
            for ports in (module.inputs, module.outputs)
        )
        self._shapes = {
            name: self._names.declare(object(), f"{name}_shape") for name, port in self._outputs.items() if port.shape
        }

    def for_library(self, requirements: list[Requirement]) -> Mapping[str, str]:
        module, sizes = self._module, [f"int64_t {name}" for name in self._sizes]
        tensors = [f"{'const ' * (name in self._inputs)}{port.dtype.c_type} *{name}" for name, port in self._ports]
        shapes = [f"int64_t {shape}[{len(self._outputs[name].shape)}]" for name, shape in self._shapes.items()]
        stored = (
            f"{shape}[{axis}] = {self._c.index(size)};"
            for name, shape in self._shapes.items()
            for axis, size in enumerate(self._outputs[name].shape)
        )
        return {
            "run": "\n".join(
                wrapped(f"int {self._prefix}_run(", [f"{self._prefix} *model", *sizes, *tensors, "int threads"], ")")
            ),
            "shapes": "\n".join(wrapped(f"int {self._prefix}_shapes(", [*sizes, *shapes] or ["void"], ")")),
            "parameters_described": "\n".join(self._descriptions()),
            "sizes_declared": ", ".join(sizes) or "void",
            "sizes": ", ".join(self._sizes),
            "size_values": ", ".join(f"tc_int({name})" for name in self._sizes or ["0"]),
            "operands": ", ".join(f"(intptr_t){name}" for name, _ in self._ports),
            "arena_bytes": self._c.index(module.arena_bytes),
            "checks": _indented(self._checks(requirements)),
            "shapes_stored": _indented(stored),
        }

    def for_example(self) -> Mapping[str, str]:
        setup = [
            f'const int64_t {name} = atoll(tc_option("{name}", "{estimate(index(symbol))}"));'
            for name, symbol in zip(self._sizes, self._module.sizes, strict=True)
        ]
        setup += [f"int64_t {shape}[{len(self._outputs[name].shape)}];" for name, shape in self._shapes.items()]
        setup += wrapped(
            f"if ({self._prefix}_shapes(",
            [*self._sizes, *self._shapes.values()],
            f')) tc_stop({self._prefix}_error(), "");',
        )
        results = []
        for name, port in self._inputs.items():
            c_type, count = port.dtype.c_type, self._c.index(product(port.shape))
            one = np.ones((), port.dtype.numpy).view(np.uint16) if port.dtype.is_half else 1
            setup.append(f'{c_type} *{name} = tc_input("{name}", {count}, sizeof *{name}, &({c_type}){{{one}}});')
        for name, port in self._outputs.items():
            shape = f"{self._shapes.get(name, 'NULL')}, {len(port.shape)}"
            setup.append(f"{port.dtype.c_type} *{name} = tc_new(tc_count({shape}), sizeof *{name});")
            results.append(f'tc_output("{name}", {name}, sizeof *{name}, {shape});')
            if not port.dtype.is_half:
                results.append(f"for (int tc_i = 0; tc_i < {_SHOWN} && tc_i < tc_count({shape}); tc_i++)")
                results.append(f'    printf(" %g", (double){name}[tc_i]);')
            results.append('printf(" ...\\n");')
        tensors = [name for name, _ in self._ports]
        return {
            "known": ", ".join(f'"{name}="' for name in (*self._sizes, *tensors, "weights", "threads", "calls")),
            "example_setup": _indented(setup),
            "example_call": _indented(
                wrapped(f"    if ({self._prefix}_run(", ["model", *self._sizes, *tensors, "threads"], "))")
            ),
            "example_results": _indented([*results, *(f"free({name});" for name in tensors)]),
        }

    @property
    def _ports(self) -> list[tuple[str, Port]]:
        return [*self._inputs.items(), *self._outputs.items()]

    def _descriptions(self) -> Iterator[str]:
        rows = {
            name: f"a dynamic size, from {symbol.lower or 0}{f' to {symbol.upper}' * (symbol.upper is not None)}"
            for name, symbol in zip(self._sizes, self._module.sizes, strict=True)
        }
        for name, port in self._ports:
            # A comment's text is made safe, as the model's own name for a tensor may hold anything.
            own = f", which the model calls {comment(port.name)[3:-3]}" * (name != port.name)
            side, shape = "input" if name in self._inputs else "output", ", ".join(map(self._c.index, port.shape))
            rows[name] = f"{side} of {port.dtype} [{shape}]{own}"
        rows["threads"] = "the most threads to use, or 0 for one per CPU"
        return (f" *   {name:{max(map(len, rows))}}  {text}" for name, text in rows.items())

    def _checks(self, requirements: list[Requirement]) -> Iterator[str]:
        """The first are in floating point, and see to it that no size that follows overflows."""
        computed = [self._module.arena_bytes, *(product(port.shape) * port.dtype.size for _, port in self._ports)]
        computed += [side for each in requirements for side in (each.left, each.right)]
        for magnitude in dict.fromkeys(self._magnitude(size) for size in computed if size.symbols):
            yield f'if ({magnitude} > {float(SAFE_MAGNITUDE)}) return tc_argument_error("the sizes are too large");'
        for left, relation, right, reason in requirements:
            test = f"{self._c.index(left)} {relation} {self._c.index(right)}"
            yield f"if (!({test})) return tc_argument_error({string(f'{test} is required; {reason}')});"

    def _magnitude(self, size: Index) -> str:
        """A bound on it, and on every step of computing it."""

        def of_atom(atom: Atom) -> str:
            if isinstance(atom, Symbol):
                return f"fabs((double){self._names[atom]})"
            if atom.kind == "div" and (divisor := atom.args[1].constant):
                return f"(({self._magnitude(atom.args[0])}) / {abs(divisor)}.0 + 1)"
            return f"({' + '.join(map(self._magnitude, atom.args))})"

        terms = (
            [f"{abs(factor)}.0"] * (abs(factor) != 1 or not atoms) + [*map(of_atom, atoms)]
            for atoms, factor in size.terms.items()
        )
        return " + ".join(map(" * ".join, terms)) or "0.0"


def _indented(lines: Iterable[str]) -> str:
    return "\n".join(f"    {line}" for line in lines)
