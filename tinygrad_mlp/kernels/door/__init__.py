"""The one door to C++: every read and write of tensor data is a call in this package.

Each function runs its kernel now, on NumPy arrays. If a recorder is listening, it is told of the
call too, and that is all the compiler ever sees of a model. Views (transposes, basic slices, new
axes) touch no data, so they need no call: a recorded operand carries its own strides.
"""

# ruff: noqa: F401
from .arithmetic import (
    astype,
    broadcast_to,
    concatenate,
    elementwise,
    reshape,
    update,
    zeros,
)
from .checks import check, check_labels, check_logits
from .indexing import assign, gather, scatter_add
from .recording import Operand, constant, host, read, recorder
from .rows import (
    can_multiply,
    cross_entropy,
    cumsum,
    matmul,
    reduce,
    softmax,
    sparse_matmul,
    uniform,
)
from .unrecorded import all_finite, shuffle, total
