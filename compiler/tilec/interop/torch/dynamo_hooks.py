"""Functions that Dynamo runs while it traces, through its `comptime`. They are all that uses its insides."""

from __future__ import annotations

import inspect
import sys
import types
from typing import Any

import torch
from torch._dynamo import variables
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, GlobalStateSource

from tilec.frontend.python.translator import Part
from tilec.interop.torch.snapshots import Snapshot, holds_tensors
from tilec_runtime.errors import ArgumentError

kept: dict[int, Any] = {}
"""The constants that graphs name by their tokens."""
latest = types.SimpleNamespace(answer=None, records=[], copies=set(), snapshot=Snapshot())
"""Passes between a hook and the traced code beside it. Dynamo traces on one thread at a time."""


def begin_call(_context: Any) -> None:
    latest.records = []
    if torch.__version__ < (2, 9):
        raise ArgumentError(f"a kernel under torch.compile needs PyTorch 2.9 or later, not {torch.__version__}")


def keep_thing(context: Any) -> None:
    """Gives the traced function's `thing` a token, and has Dynamo guard on which object it is."""
    variable = _thing_in(context)
    if isinstance(variable, variables.UserDefinedObjectVariable | variables.NNModuleVariable):
        if _is_new(variable):
            context.graph_break("a kernel is given an object that the compiled function makes")
        thing = variable.value
    elif variable.is_python_constant():
        thing = variable.as_python_constant()
    else:
        context.graph_break("a kernel is given a value that is not known while compiling")
    if variable.source:
        install_guard(variable.source.make_guard(GuardBuilder.ID_MATCH))
    kept[id(thing)], latest.answer = thing, id(thing)


def note_record(context: Any) -> None:
    """The kernel gets a copy of the traced function's `thing`, which `is` can tell from it."""
    if (variable := _thing_in(context)).source and not _is_new(variable):
        latest.records.append(variable)


def list_attributes(context: Any) -> None:
    """Names those of the traced function's `thing`, with any that the compiled function has given it."""
    variable = _thing_in(context)
    assigned = _tracer_of(context).output.side_effects.store_attr_mutations.get(variable, ())
    if variable.source and not _is_new(variable):
        install_guard(AttrSource(variable.source, "__dict__").make_guard(GuardBuilder.SEQUENCE_LENGTH))
    latest.answer = tuple(dict.fromkeys([*vars(variable.value), *assigned]))


def guard_snapshot(context: Any) -> None:
    """The op has the latest call's snapshot built in, so the graph serves only while that holds."""
    snapshot, tracer = latest.snapshot, _tracer_of(context)
    if any(_is_about_to_change(tracer, owner, name) for owner, name in snapshot.places()):
        context.graph_break("a kernel reads an attribute or a global that the compiled function has changed")
    for record in latest.records:
        rivals = [thing for thing in snapshot.objects() if type(thing) is type(record.value)]
        if any(thing is record.value for thing in rivals):
            context.graph_break("a kernel is given an object that it also finds by another name")
        if any(id(thing) not in latest.copies and not holds_tensors(thing) for thing in rivals):
            install_guard(record.source.make_guard(GuardBuilder.ID_MATCH))
    if not snapshot.holds():
        context.graph_break("a kernel reads a property that gives a new object each time")

    def unchanged_for_tilec(builder: Any, _guard: Any) -> None:
        description = "what a tilec kernel reads of Python's objects is unchanged"
        builder.add_python_lambda_leaf_guard_to_root(["holds()"], [description], {"holds": snapshot.holds})

    if snapshot.places():
        install_guard(GlobalStateSource().make_guard(unchanged_for_tilec))


def _thing_in(context: Any) -> Any:
    return context.get_local("thing")._i_will_not_complain_if_bc_breaks_VariableTracker().realize()


def _tracer_of(context: Any) -> Any:
    return context._i_will_not_complain_if_bc_breaks_InstructionTranslator()


def _is_new(variable: Any) -> bool:
    return isinstance(variable.mutation_type, variables.base.AttributeMutationNew)


def _is_about_to_change(tracer: Any, owner: Any, name: str | Part) -> bool:
    """Dynamo puts a function's assignments off until its graph has run, so a kernel would see the values before."""
    effects = tracer.output.side_effects
    if isinstance(owner, dict) and isinstance(name, str):  # a module's globals
        if name in tracer.symbolic_globals:
            return True
        owner = sys.modules.get(owner.get("__name__", ""))
    if owner not in effects:
        return False
    is_stored = isinstance(name, str) and not isinstance(owner, types.CellType)
    if is_stored and not isinstance(inspect.getattr_static(owner, str(name), None), property):
        return bool(effects.has_pending_mutation_of_attr(effects[owner], name))
    return bool(effects.is_modified(effects[owner]))
