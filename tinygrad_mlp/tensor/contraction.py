"""`einsum`, as transposes, sums and matrix products."""

from __future__ import annotations

import math
import re
from collections import Counter
from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ..autograd import array_ops
from .conversion import as_tensor, float_dtype
from .functions import arange
from .tensor import Tensor

_TERM = r"[A-Za-z]*(?:\.\.\.[A-Za-z]*)?"
_SUBSCRIPTS = re.compile(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?")


class _Named(NamedTuple):
    """A tensor, and a letter for each of its axes."""

    tensor: Tensor
    letters: str

    def summed(self, keep: set[str]) -> _Named:
        axes = [axis for axis, letter in enumerate(self.letters) if letter not in keep]
        letters = "".join(letter for letter in self.letters if letter in keep)
        return _Named(self.tensor.sum(axes), letters) if axes else self

    def arranged(self, *groups: str) -> Tensor:
        """With one axis for each group of letters. A letter that it lacks has length 1."""
        x, size = self.tensor, dict(zip(self.letters, self.tensor.shape, strict=True))
        order = tuple(self.letters.index(c) for c in "".join(groups) if c in size)
        x = x if order == tuple(range(x.ndim)) else array_ops.transpose(x, order)
        shape = tuple(math.prod([size.get(c, 1) for c in group]) for group in groups)
        return x if shape == x.shape else x.reshape(shape)


def einsum(subscripts: str, *operands: Any) -> Tensor:
    """Multiply the operands, and sum over each letter that the result lacks, as NumPy does.

    `einsum("bi,bij->bj", x, w)` applies a matrix of its own to each row.
    """
    if not isinstance(subscripts, str):
        raise TypeError(f'subscripts must be a string such as "ij,jk->ik", not {subscripts!r}')
    tensors = [as_tensor(x, operands) for x in operands]
    has_floats = any(x.dtype.kind == "f" for x in tensors)
    dtype = float_dtype(*tensors) if has_floats else np.int64  # so that no product wraps round
    tensors = [x.astype(dtype) for x in tensors]
    terms, result, sizes = _parse(subscripts, tuple(x.shape for x in tensors))
    parts = [_simplified(x, letters, sizes) for x, letters in zip(tensors, terms, strict=True)]

    def needed_after(pair: tuple[int, int]) -> set[str]:
        return set(result).union(*[x.letters for i, x in enumerate(parts) if i not in pair])

    def size_of(pair: tuple[int, int]) -> int:
        letters = {*parts[pair[0]].letters, *parts[pair[1]].letters} & needed_after(pair)
        return math.prod(sizes[letter] for letter in letters)

    while len(parts) > 1:  # first the pair whose product is smallest
        i, j = min(combinations(range(len(parts)), 2), key=size_of) if parts[2:] else (0, 1)
        parts[i] = _product(parts[i], parts[j], needed_after((i, j)), sizes)
        del parts[j]
    return parts[0].summed(set(result)).arranged(*result)


@lru_cache(maxsize=256)
def _parse(text: str, shapes: tuple[tuple[int, ...], ...]) -> tuple[list[str], str, dict[str, int]]:
    """The letters of each operand and of the result, and the length that each letter stands for."""
    if (match := _SUBSCRIPTS.fullmatch(text.replace(" ", ""))) is None:
        raise ValueError(f'subscripts are letters, as in "ij,jk->ik" or "...i->...", not {text!r}')
    written = match[1].split(",")
    if len(written) != len(shapes):
        raise ValueError(f"{text!r} names {len(written)} operands, but there are {len(shapes)}")
    terms, sizes, dots = [], dict[str, int](), ""
    for term, shape in zip(written, shapes, strict=True):
        hidden = len(shape) - len(term.replace("...", ""))
        if hidden < 0 or (hidden and "..." not in term):
            raise ValueError(f"{term!r} in {text!r} does not fit an operand of shape {shape}")
        own_dots = "".join(map(chr, range(hidden, 0, -1)))  # letters that no user can write
        dots = max(dots, own_dots, key=len)
        terms.append(term.replace("...", own_dots))
        for letter, size in zip(terms[-1], shape, strict=True):
            known = sizes.setdefault(letter, size)
            is_diagonal = size != shape[terms[-1].index(letter)]
            if is_diagonal or (known != size and 1 not in (known, size)):
                name = repr(letter) if letter.isalpha() else "'...'"
                raise ValueError(f"{name} in {text!r} has different lengths in the shapes {shapes}")
            sizes[letter] = size if known == 1 else known
    if match[2] is None:
        counts = Counter("".join(terms))
        return (
            terms,
            dots + "".join(sorted(c for c in counts if counts[c] == 1 and c.isalpha())),
            sizes,
        )
    result = match[2].replace("...", dots)
    if len(set(result)) < len(result) or not sizes.keys() >= set(result):
        raise ValueError(f"each letter after '->' must be an operand's, and come once: {text!r}")
    return terms, result, sizes


def _simplified(x: Tensor, letters: str, sizes: dict[str, int]) -> _Named:
    """Without the axes that are only broadcast, and with the diagonal of a repeated letter."""
    kept = [letter for letter, size in zip(letters, x.shape, strict=True) if size == sizes[letter]]
    if len(kept) < len(letters):
        x = x.reshape([sizes[letter] for letter in kept])
    unique = "".join(dict.fromkeys(kept))
    if len(unique) < len(kept):
        grid = {c: _Named(arange(sizes[c]), c).arranged(*unique) for c in unique}
        x = x[tuple(grid[letter] for letter in kept)]
    return _Named(x, unique)


def _product(a: _Named, b: _Named, keep: set[str], sizes: dict[str, int]) -> _Named:
    a, b = a.summed(keep | set(b.letters)), b.summed(keep | set(a.letters))
    batch = "".join(c for c in a.letters if c in b.letters and c in keep)
    inner = "".join(c for c in a.letters if c not in keep)
    rows = "".join(c for c in a.letters if c not in b.letters)
    columns = "".join(c for c in b.letters if c not in a.letters)
    if not inner or not rows + columns:  # no matrix product is hidden in it
        letters = a.letters + columns
        return _Named(a.arranged(*letters) * b.arranged(*letters), letters).summed(keep)
    stack = [batch] if batch else []
    product = a.arranged(*stack, rows, inner) @ b.arranged(*stack, inner, columns)
    letters = batch + rows + columns
    shape = tuple(sizes[letter] for letter in letters)
    return _Named(product if product.shape == shape else product.reshape(shape), letters)
