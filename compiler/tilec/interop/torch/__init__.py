"""Calls that PyTorch follows: with autograd, a tracer or a transform. All of this imports torch, and is itself imported
only at the first such call.

    calls.py       chooses the way for a call
    forms.py       flattens one to tensors
    snapshots.py   keeps what one has read of Python's objects, for when it is run again
    recording.py   records one for autograd, and maps one for vmap
    operators.py   makes one an op, for the tracers
    dynamo.py      is what torch.compile traces in a kernel's place, with the help of dynamo_hooks.py

Each way ends by calling the kernel again, on tensors that have one follower less.
"""
