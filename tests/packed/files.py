"""GGUF files for tests."""

import gguf
import numpy as np

# Where a block has its fp16 numbers.
_HALVES = {"Q4_1": (0, 2), "Q5_1": (0, 2), "Q4_K": (0, 2), "Q5_K": (0, 2), "Q6_K": (208,)}


def random_blocks(kind, rows, columns, spread=0.01):
    """Any bytes are codes. The package cannot make the K types from floats."""
    random, (count, size) = np.random.default_rng([int(kind), rows, columns]), gguf.GGML_QUANT_SIZES[kind]
    if count == 1:
        return gguf.quantize(random.standard_normal((rows, columns), np.float32), kind)
    blocks = random.integers(0, 256, (rows, columns // count, size), np.uint8)
    for at in _HALVES.get(kind.name, (0,)):
        blocks[..., at : at + 2].view(np.float16)[..., 0] = spread * random.standard_normal(blocks.shape[:2])
    return blocks.reshape(rows, -1)


def write_gguf(path, tensors, architecture="llama", metadata=None, **options):
    """A tensor is an array of fp32, or blocks and their type."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for name, value in (metadata or {}).items():
        writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
