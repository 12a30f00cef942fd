"""All that tilec knows of PyTorch.

These do not import torch, and are always loaded:
    adapter         the `Adapter` through which kernels take tensors
    tensors         views of tensors as arrays, and allocation
    private         every use of PyTorch's private interfaces

These serve a call that PyTorch tracks, and are imported at the first such call:
    tracked_calls   routes it to autograd or to a custom op
    flattening      flattens its arguments and results to tensors
    snapshots       keeps what it read of Python's objects, for when it is run again
    autograd        records it for autograd, and maps it for vmap
    operators       makes it a custom op, for the tracers
    dynamo          is what torch.compile traces in a kernel's place, with the help of dynamo_hooks

backend/ is the backend of torch.compile.
"""
