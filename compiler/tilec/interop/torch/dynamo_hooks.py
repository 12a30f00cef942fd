"""The hooks that Dynamo runs while it traces `dynamo.py`. They see the real objects, and install guards on them."""

from __future__ import annotations

import types
from typing import Any

from tilec.interop.torch import private
from tilec.interop.torch.private import DynamoFrame
from tilec.interop.torch.snapshots import Snapshot, holds_tensors

constants: dict[int, Any] = {}
"""The objects that graphs name by their tokens."""
trace_state = types.SimpleNamespace(hook_result=None, records=[], copies=set(), snapshot=Snapshot())
"""Passes between a hook and the traced code beside it. Dynamo traces on one thread at a time."""


def begin_call(_context: Any) -> None:
    trace_state.records = []
    private.require("a kernel under torch.compile")


def register_constant(context: Any) -> None:
    """Gives the traced function's `thing` a token, and has Dynamo guard on which object it is."""
    frame = DynamoFrame(context)
    if frame.is_object(variable := frame.local("thing")):
        if frame.is_new(variable):
            frame.graph_break("a kernel is given an object that the compiled function makes")
        thing = variable.value
    elif variable.is_python_constant():
        thing = variable.as_python_constant()
    else:
        frame.graph_break("a kernel is given a value that is not known while compiling")
    if variable.source:
        frame.guard_identity(variable)
    constants[id(thing)], trace_state.hook_result = thing, id(thing)


def identify_record(context: Any) -> None:
    """Numbers the traced function's `thing`, a dataclass or a namespace, so that one passed twice is copied once."""
    trace_state.records.append(variable := DynamoFrame(context).local("thing"))
    trace_state.hook_result = [each.value is variable.value for each in trace_state.records].index(True)


def list_attributes(context: Any) -> None:
    """Names those of the traced function's `thing`, with any that the compiled function has given it."""
    frame = DynamoFrame(context)
    if (variable := frame.local("thing")).source and not frame.is_new(variable):
        frame.guard_attribute_count(variable)
    trace_state.hook_result = tuple(dict.fromkeys([*vars(variable.value), *frame.assigned_attributes(variable)]))


def install_snapshot_guards(context: Any) -> None:
    """The op has the latest call's snapshot built in, so the graph serves only while that holds."""
    snapshot, frame = trace_state.snapshot, DynamoFrame(context)
    if any(frame.will_change(owner, name) for owner, name in snapshot.places()):
        frame.graph_break("a kernel reads an attribute or a global that the compiled function has changed")
    records = [each for each in trace_state.records if each.source and not frame.is_new(each)]
    for record in records:  # The kernel got a copy, and may have compared that with others by `is`.
        rivals = [thing for thing in snapshot.objects() if type(thing) is type(record.value)]
        if any(thing is record.value for thing in rivals):
            frame.graph_break("a kernel is given an object that it also finds by another name")
        rivals = [thing for thing in rivals if id(thing) not in trace_state.copies]
        rivals += [each.value for each in records if type(each.value) is type(record.value)][1:]
        if not all(map(holds_tensors, rivals)):
            frame.guard_identity(record)
    if not snapshot.holds():
        frame.graph_break("a kernel reads a property that gives a new object each time")
    if snapshot.places():
        frame.guard_on(snapshot.holds, "what a tilec kernel reads of Python's objects is unchanged")
