"""A graph as text, one instruction after another."""

from __future__ import annotations

from collections import Counter

from .graph import Graph, Instruction, Operand, Statement, Storage, View

_PREFIXES = {"input": "x", "temporary": "t", "state": "s", "constant": "c", "register": "r"}


def _type(view: View | Storage) -> str:
    kind = "bool" if view.dtype.kind == "b" else f"{view.dtype.kind}{8 * view.dtype.itemsize}"
    return f"{kind}[{','.join(map(str, view.shape))}]"


class Listing:
    """Inputs are x0, x1...; state is s, constants c, temporaries t, and registers r."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._names: dict[Storage, str] = {}
        counts: Counter[str] = Counter()
        for storage in [
            *graph.inputs,
            *[view.storage for view in (*graph.views(), *graph.outputs)],
        ]:
            if storage not in self._names:
                prefix = _PREFIXES["register" if storage in graph.registers else storage.role]
                self._names[storage] = f"{prefix}{counts[prefix]}"
                counts[prefix] += 1

    def __str__(self) -> str:
        graph = self._graph
        lines = []
        for role in ("input", "state", "constant"):
            declared = [f"{name} {_type(x)}" for x, name in self._names.items() if x.role == role]
            if declared:
                lines.append(f"{role}: {', '.join(declared)}")
        lines += [f"on entry: {self.instruction(one)}" for one in graph.entry_checks]
        lines += [f"{i:3}  {self.instruction(one)}" for i, one in enumerate(graph.code)]
        if graph.outputs:
            lines.append(f"return {', '.join(map(self._operand, graph.outputs))}")
        return "\n".join(lines)

    def instruction(self, instruction: Instruction) -> str:
        parts = [self._statement(statement) for statement in instruction.statements]
        if instruction.kernel != "elementwise":
            options = instruction.options
            name = options.get("op") or "+".join(options.get("results", [instruction.kernel]))
            if "function" in options:
                function = getattr(options["function"], "func", options["function"])
                name = f"host:{getattr(function, '__name__', 'function')}"
            name += ".T" * options.get("transpose", False)
            bounds = [options[end] for end in ("low", "high") if end in options]
            call = f"{name}({', '.join(map(self._operand, (*instruction.inputs, *bounds)))})"
            results = ", ".join(map(self._result, instruction.outputs))
            parts.insert(0, f"{results} = {call}" if results else call)
        return "; ".join(parts)

    def _statement(self, statement: Statement) -> str:
        op, out, operands = statement
        pattern = op if "(" in op else f"{op}({','.join('_' * len(operands))})"
        template = pattern.replace(",", ", ").replace("(_", "({}").replace(" _", " {}")
        return f"{self._result(out)} = {template.format(*map(self._operand, operands))}"

    def _result(self, view: View) -> str:
        stored = view.storage.role == "temporary" and view.storage not in self._graph.registers
        return self._operand(view) + (f" {_type(view)}" if stored else "")

    def _operand(self, operand: Operand) -> str:
        if not isinstance(operand, View):
            return f"{operand:g}"
        moving = [abs(stride) for stride in operand.strides if stride]
        transposed = len(operand.shape) == 2 and moving != sorted(moving, reverse=True)
        start = f"[{operand.offset // operand.dtype.itemsize}:]" if operand.offset else ""
        return self._names[operand.storage] + start + ".T" * transposed
