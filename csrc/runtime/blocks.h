// Carries a few rows at a time through many instructions, so that they stay in the cache.
#pragma once

#include "order.h"

namespace tmlp {

// Memory that holds nothing from one step to the next, and that only instructions read.
struct Temporaries {
  const char *begin = nullptr, *end = nullptr;
};

// Tasks of one phase that are cut in the same places. No other task of that phase needs them.
struct Group {
  std::vector<int> tasks;
  int blocks = 1;  // into which each thread cuts its part again
};

// The groups come in the order in which they run. It also fills in the reach of each use.
std::vector<Group> group_into_blocks(std::vector<OrderedTask>&, Temporaries);

// One of the blocks of a part.
Part block_of(Part, const Sharing&, int blocks, int number);

}  // namespace tmlp
