"""Reverse-mode automatic differentiation. Read it in this order:

ops.py          what an operation is: a forward function, and a derivative rule for each input
elementwise.py  arithmetic and activations, each beside its derivative
node.py         a result that remembers its op and its inputs
walk.py         backpropagation itself
value.py        `Value`: nodes that hold one number
array_ops.py    the rules of matrix products, sums, reshapes and softmax
core.py         the heart of `Tensor`: nodes that hold an array

Three more files can wait: modes.py has `no_grad`, watching.py adds hooks and observers to the
walk, and events.py says what they are told. The rest of `Tensor` is in ../tensor.
"""
