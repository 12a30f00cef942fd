"""The importer from ONNX to the graph IR. It needs the package `onnx`, and nothing of PyTorch.

reading      reads the file, its tensors and its external data.
importer     walks the graph, inlining functions and the branches that sizes decide.
converters/  turn each op into ours, by family, with the NumPy-like helpers of `building`.
sizes        holds the dynamic sizes, and what the graph turns out to require of them.
evaluation   works out the values of tensors that only shapes and constants decide.
"""

import onnx  # noqa: F401
