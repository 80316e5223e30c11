// The arrays outside a program that its instructions use where they lie, such as a model's weights.
// Other arrays of the same layout can take their place. They are held weakly, except during a run.
#pragma once

#include <optional>
#include <vector>

#include "arrays.h"

namespace tmlp {

class BoundState {
 public:
  BoundState(const py::tuple& arrays, const std::vector<size_t>& written);

  // Whether the memory of `array` is part of the state, and so kept alive whenever the program
  // runs.
  bool holds(py::handle array) const;
  // Notes the operands of an instruction that lie in the state. It must then stay where it is.
  void attach(Instruction& instruction);
  // Points those operands into other arrays, and returns the positions of the arrays that moved.
  // If their layout differs in any way, it changes nothing and returns None.
  py::object rebind(const py::tuple& arrays);
  // Whether `array` lies in a storage that the program writes.
  bool is_written_at(py::handle array) const;
  // The arrays, which live as long as the tuple. Throws if one is gone.
  py::tuple arrays() const;

 private:
  struct Location {
    py::handle owner;  // only ever compared
    char* data;
    const char *begin, *end;  // of the owner's memory
    size_t first;             // the position of the first array with this owner
  };
  struct Locations {
    std::vector<Location> each;
    std::vector<size_t> by_address;  // the first array of each owner that has memory
    bool are_distinct;               // no owner has gaps, or shares memory with another
  };
  struct Use {
    py::object dtype;
    std::vector<intptr_t> sizes, strides;
    ptrdiff_t low = 0, high = 0;  // the bytes that operands reach, from the array's first element
    bool is_written = false;
    std::vector<Operand*> operands = {};
  };

  static Locations locate(const py::tuple& arrays);
  std::optional<size_t> array_at(const char* address) const;
  bool fits(const py::tuple& arrays, const Locations& others) const;

  Locations locations_;
  std::vector<Use> uses_;
  std::vector<py::weakref> references_;
};

}  // namespace tmlp
