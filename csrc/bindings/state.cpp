#include "state.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <numeric>
#include <tuple>

namespace tmlp {
namespace {

// Of any NumPy array: state that only NumPy's own functions use may have any dtype and alignment.
const auto& fields_of(py::handle array) { return *py::detail::array_proxy(array.ptr()); }

std::pair<const char*, const char*> span_of(py::handle array) {
  const auto& x = fields_of(array);
  const auto item_size = static_cast<int>(py::reinterpret_borrow<py::array>(array).itemsize());
  return ArrayRef{x.data, DType::kU8, item_size, x.nd, x.dimensions, x.strides, false}.span();
}

// Null if it is gone.
py::object referent(const py::weakref& reference) {
#if PY_VERSION_HEX >= 0x030d0000
  PyObject* found = nullptr;
  PyWeakref_GetRef(reference.ptr(), &found);
  return py::reinterpret_steal<py::object>(found);
#else
  PyObject* found = PyWeakref_GET_OBJECT(reference.ptr());
  return py::reinterpret_borrow<py::object>(found == Py_None ? nullptr : found);
#endif
}

}  // namespace

BoundState::BoundState(const py::tuple& arrays, const std::vector<size_t>& written)
    : locations_(locate(arrays)) {
  for (const py::handle array : arrays) {
    const auto& x = fields_of(array);
    references_.emplace_back(array);
    uses_.push_back({py::reinterpret_borrow<py::object>(x.descr),
                     {x.dimensions, x.dimensions + x.nd},
                     {x.strides, x.strides + x.nd}});
  }
  for (const size_t i : written) uses_.at(i).is_written = true;
}

BoundState::Locations BoundState::locate(const py::tuple& arrays) {
  Locations found{{}, std::vector<size_t>(arrays.size()), true};
  std::vector<Location>& each = found.each;
  each.reserve(arrays.size());
  for (const py::handle array : arrays) {
    const py::handle memory = owner(array);  // which the array keeps alive
    const auto [begin, end] = span_of(memory);
    found.are_distinct &=
        (fields_of(memory).flags & (py::array::c_style | py::array::f_style)) != 0;
    each.push_back({memory, fields_of(array).data, begin, end, each.size()});
  }
  std::vector<size_t>& order = found.by_address;
  std::iota(order.begin(), order.end(), size_t{0});
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) {
    return std::make_tuple(each[a].begin, each[a].owner.ptr(), a) <
           std::make_tuple(each[b].begin, each[b].owner.ptr(), b);
  });
  size_t count = 0;
  for (const size_t i : order) {
    const Location* last = count ? &each[order[count - 1]] : nullptr;
    if (last && last->owner.is(each[i].owner)) {
      each[i].first = last->first;
    } else if (each[i].begin != each[i].end) {
      found.are_distinct &= !last || last->end <= each[i].begin;
      order[count++] = i;
    }
  }
  order.resize(count);
  return found;
}

std::optional<size_t> BoundState::array_at(const char* address) const {
  const auto& [each, order, are_distinct] = locations_;
  const auto begins_after = [this](const char* x, size_t i) {
    return x < locations_.each[i].begin;
  };
  // Only if owners overlap can an earlier one than the nearest hold the address.
  auto i = std::upper_bound(order.begin(), order.end(), address, begins_after);
  while (i != order.begin()) {
    if (address < each[*--i].end) return *i;
    if (are_distinct) break;
  }
  return {};
}

bool BoundState::holds(py::handle array) const {
  const auto [begin, end] = span_of(array);
  return locations_.are_distinct && begin != end && array_at(begin);
}

void BoundState::attach(Instruction& instruction) {
  for (int k = 0; k < instruction.n_operands; ++k) {
    Operand& operand = instruction.operands[k];
    const auto i = operand.begin != operand.end ? array_at(operand.begin) : std::nullopt;
    if (!i) continue;
    Use& use = uses_[*i];
    use.operands.push_back(&operand);
    use.low = std::min(use.low, operand.begin - locations_.each[*i].data);
    use.high = std::max(use.high, operand.end - locations_.each[*i].data);
    use.is_written |= operand.written;
    instruction.writes_state |= operand.written;
  }
}

bool BoundState::fits(const py::tuple& arrays, const Locations& others) const {
  const bool can_move = locations_.are_distinct && others.are_distinct;
  for (size_t i = 0; i < uses_.size(); ++i) {
    const py::handle array = PyTuple_GET_ITEM(arrays.ptr(), i);
    const auto& x = fields_of(array);
    const Use& use = uses_[i];
    const Location &old = locations_.each[i], &now = others.each[i];
    ArrayRef readable;
    if (!std::equal(use.sizes.begin(), use.sizes.end(), x.dimensions, x.dimensions + x.nd) ||
        !std::equal(use.strides.begin(), use.strides.end(), x.strides) ||
        !same_dtype(use.dtype.ptr(), x.descr) || now.first != old.first ||
        now.data - others.each[now.first].data != old.data - locations_.each[old.first].data ||
        (!can_move && (now.data != old.data || !now.owner.is(old.owner))))
      return false;
    if (can_move && !use.operands.empty() &&
        (!try_array(array, readable) || use.low < now.begin - now.data ||
         use.high > now.end - now.data ||
         (use.is_written && !py::reinterpret_borrow<py::array>(now.owner).writeable())))
      return false;
  }
  return true;
}

py::object BoundState::rebind(const py::tuple& arrays) {
  if (arrays.size() != uses_.size()) return py::none();
  std::vector<size_t> moved;
  for (size_t i = 0; i < uses_.size(); ++i) {
    const py::handle array = PyTuple_GET_ITEM(arrays.ptr(), i);
    if (referent(references_[i]).is(array) && fields_of(array).data == locations_.each[i].data)
      continue;
    if (!is_array(array)) return py::none();
    moved.push_back(i);
  }
  if (moved.empty()) return py::tuple();
  Locations others = locate(arrays);
  if (!fits(arrays, others)) return py::none();
  std::vector<py::weakref> references;  // first, since making one can fail
  for (const size_t i : moved)
    references.emplace_back(py::handle(PyTuple_GET_ITEM(arrays.ptr(), i)));
  for (size_t n = 0; n < moved.size(); ++n) {
    const size_t i = moved[n];
    const Location &old = locations_.each[i], &now = others.each[i];
    references_[i] = std::move(references[n]);
    for (Operand* operand : uses_[i].operands) {
      operand->matrix.data = now.data + (operand->matrix.data - old.data);
      operand->begin = now.data + (operand->begin - old.data);
      operand->end = now.data + (operand->end - old.data);
    }
  }
  std::swap(locations_, others);
  return py::cast(moved);
}

bool BoundState::is_written_at(py::handle array) const {
  const auto i = array_at(fields_of(array).data);
  return i && uses_[*i].is_written;
}

py::tuple BoundState::arrays() const {
  py::tuple arrays(references_.size());
  for (size_t i = 0; i < references_.size(); ++i) {
    py::object array = referent(references_[i]);
    require(array && fields_of(array).data == locations_.each[i].data,
            "the program's state is gone");
    PyTuple_SET_ITEM(arrays.ptr(), i, array.release().ptr());
  }
  return arrays;
}

}  // namespace tmlp
