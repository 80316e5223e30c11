// Finds which earlier uses of memory a new one must follow, in time that is nearly linear.
#pragma once

#include <map>
#include <vector>

namespace tmlp {

// One operand of one entry in a list of instructions.
struct Access {
  int entry, operand;
};

class MemoryHistory {
 public:
  // The last write to a stretch of memory, if there was one, and the reads since.
  struct Stretch {
    Access write{-1, 0};
    std::vector<Access> reads;
  };

  // Calls visit(stretch) for each stretch in [begin, end), and then records the access.
  template <class Visit>
  void record(const char* begin, const char* end, Access access, bool writes, Visit visit) {
    const auto first = split_at(begin), last = split_at(end);
    for (auto each = first; each != last; ++each) {
      visit(each->second);
      if (!writes) each->second.reads.push_back(access);
    }
    if (!writes) return;
    stretches_.erase(std::next(first), last);
    first->second.write = access;
    first->second.reads.clear();
  }

 private:
  using Stretches = std::map<const char*, Stretch>;  // each ends where the next begins

  Stretches::iterator split_at(const char* address) {
    const auto next = stretches_.upper_bound(address), around = std::prev(next);
    return around->first == address ? around
                                    : stretches_.emplace_hint(next, address, around->second);
  }

  Stretches stretches_{{nullptr, Stretch{}}};
};

}  // namespace tmlp
