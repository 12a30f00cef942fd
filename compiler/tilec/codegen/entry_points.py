"""The C functions through which a kernel is called: from Python, from a driver, and from a C program."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import Enum

from tilec.codegen.functions import wrapped
from tilec.codegen.text import string
from tilec.ir.dtypes import DType


class Passed(Enum):
    """How Python passes an argument that is not a number of some dtype."""

    AS_HANDLE = "the address of an array or of its data"
    IN_DESCRIPTOR = "a size or a stride, which is the same in each call"


def parameter_types(arguments: Sequence[Passed | DType]) -> tuple[str, ...]:
    """The C types of the parameters of `tc_entry`, after the descriptor."""
    return tuple(_type(how) for how in arguments if how is not Passed.IN_DESCRIPTOR)


def _type(how: Passed | DType) -> str:
    return how.c_type if isinstance(how, DType) else "intptr_t"


def for_python(kernel: str, arguments: Sequence[Passed | DType]) -> str:
    """`tc_entry`, which checks its operands and makes a context, and the kernel's own address, for a driver."""
    parameters, passed, handles = ["const tc_descriptor *tc_p"], ["&tc_call"], list[str]()
    for position, how in enumerate(arguments):
        if how is Passed.IN_DESCRIPTOR:
            passed.append(f"tc_p->symbols[{arguments[:position].count(how)}]")
            continue
        parameters.append(f"{_type(how)} tc_{position}")
        passed.append(f"(void *)tc_data[{len(handles)}]" if how is Passed.AS_HANDLE else f"tc_{position}")
        handles += [f"tc_{position}"] * (how is Passed.AS_HANDLE)
    return f"""
#include "tilec/launch.h"

int tc_entry({", ".join(parameters)}) {{
    TC_LAUNCH(tc_p, {kernel}({", ".join(passed)}), {len(handles)}, {", ".join(handles) or 0});
}}

void *tc_functions[] = {{(void *){kernel}}};
"""


def for_c_programs(
    kernel: str, arguments: Iterable[str], threads: str, requirements: Iterable[str], sites: Iterable[str]
) -> list[str]:
    """The body of an exported entry point. It tests the `requirements`, and names one of the `sites` in an error."""
    return [
        *(f"    if (!({test})) return tc_argument_error({string(f'{test} is required')});" for test in requirements),
        *wrapped("    static const char *const tc_sites[] = {", [*map(string, sites)] or ['""'], "};"),
        *wrapped(f"    TC_RUN({threads}, tc_sites, {kernel}(", ["&tc_call", *arguments], "));"),
    ]
