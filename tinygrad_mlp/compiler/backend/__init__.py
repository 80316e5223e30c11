"""From a graph to a native program: the memory plan, lowering and running."""
