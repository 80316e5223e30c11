"""The programs that this process has compiled, by their graphs. Models of one shape share one."""

from __future__ import annotations

from collections.abc import Hashable

from ..collector import collector_paused
from ..ir.graph import Graph, Operand, Storage, View
from .program import Program

_MOST_BYTES = 32 << 20
_BYTES_PER_INSTRUCTION = 3000  # a rough figure for its objects, in the graph and in the key
_PLAIN = (str, int, float, bool, tuple, type)

# The least recently used first. Each use of the dict is atomic, so threads need no lock.
_programs: dict[Hashable, tuple[Program, int]] = {}


def compile_graph(graph: Graph) -> Program:
    """The program for `graph`. The passes run only if no equal graph is remembered."""
    if len(graph.code) * _BYTES_PER_INSTRUCTION > _MOST_BYTES:
        # The collector would go over all these objects again and again, for half of the time.
        with collector_paused():
            return Program(graph)
    # A Python function or a sparse matrix is the user's, and must not outlive its use.
    if not all(isinstance(x, _PLAIN) for one in graph.code for x in one.options.values()):
        return Program(graph)
    key = _signature(graph)
    if (entry := _programs.pop(key, None)) is None:
        program = Program(graph)
        constants = {view.storage for each in (graph, program.graph) for view in each.views()}
        size = sum(2 * storage.values.nbytes for storage in constants if storage.values is not None)
        entry = program, size + _BYTES_PER_INSTRUCTION * len(graph.code)
        room = _MOST_BYTES - entry[1]
        if room < 0:
            return program
        for other, (_, size) in reversed(_programs.copy().items()):
            if (room := room - size) < 0:
                _programs.pop(other, None)
    _programs[key] = entry
    return entry[0]


def _signature(graph: Graph) -> Hashable:
    """All of a graph as plain values, with its storages numbered as they appear."""
    numbers: dict[Storage, int] = {x: i for i, x in enumerate((*graph.inputs, *graph.state))}

    def plain(x: Operand) -> Hashable:
        if not isinstance(x, View):
            return repr(x)  # since 0.0 == -0.0
        return numbers.setdefault(x.storage, len(numbers)), x[1:]

    code = [
        (
            one.kernel,
            one.dtype,
            *one.options.items(),
            (*map(plain, one.inputs),),
            (*map(plain, one.outputs),),
            *[(op, plain(out), *map(plain, operands)) for op, out, operands in one.statements],
        )
        for one in graph.code
    ]
    outputs = (*map(plain, graph.outputs),)
    storages = [
        (x.role, x.shape, x.dtype, None if x.values is None else x.values.tobytes())
        for x in numbers
    ]
    return graph.layout, (*storages,), (*code,), outputs
