"""What the tests of the graph IR share."""

import numpy as np

from tilec.graph.builder import Builder
from tilec.graph.building import build
from tilec.graph.executor import Executor, Framework
from tilec.graph.folding import ConstantFolder, recipes
from tilec.graph.ir import External, Graph, Node
from tilec.graph.planner import make_plan
from tilec.ir.dtypes import FP32


def new_graph(**shapes):
    """A graph with fp32 inputs, its builder, and the inputs."""
    graph = Graph()
    inputs = [graph.add_input(name, FP32, shape) for name, shape in shapes.items()]
    return graph, Builder(graph), *inputs


def external(graph, function, x):
    """Appends a call of a Python function whose result is like x."""
    graph.nodes.append(node := Node(function.__name__, External(function, (x,)), x.type, x.strides))
    return node


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


class Model:
    """A graph that is planned, folded and built. `weights` gives the arrays of its frozen inputs."""

    def __init__(self, graph, weights=None, bindings=None):
        self.weights = weights or {}
        self.plan = make_plan(graph, self.weights)
        self.constants = ConstantFolder(self.plan).evaluate(recipes(self.plan), self.weights)
        self._executor = Executor(self.plan, build(self.plan, bindings or {}), self.constants, Framework())

    def __call__(self, *arrays, bindings=None):
        inputs = [node for node in self.plan.graph.inputs if node not in self.weights]
        return self._executor.run(self.weights | dict(zip(inputs, arrays, strict=True)), bindings or {})

    @property
    def kernel_names(self):
        return [call.name for call in self.plan.kernel_calls]
