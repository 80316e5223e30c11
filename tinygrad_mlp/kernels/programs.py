"""The native side of compiled programs, for the compiler: the same kernels, many calls at once."""

from typing import Any

from .extension import native

NativeProgram: Any = native.Program

# `modes_are(variables, values)`: whether each of a tuple of context variables is at its value.
modes_are: Any = native.modes_are
# `run_guard(steps, lists, constants, *call)`: the result of a guard that the compiler has written.
run_guard: Any = native.run_guard

# The number of operands of each element-wise op.
OPS: dict[str, int] = native.ops
STATEMENT_REGISTERS: int = native.statement_registers
