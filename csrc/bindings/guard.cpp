// Runs a guard: a flat list of look-ups and tests on the Python objects that a call is given.
// compiler/purity/guards.py writes guards. As Python source, the same look-ups would take longer
// than a small training step, and milliseconds to compile.
#include <pybind11/pybind11.h>
#include <structmember.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "arrays.h"
#include "direct.h"

namespace tmlp {
namespace {

// A look-up that finds nothing gives the constant kMissing.
enum Operation {
  kSame,       // a
  kAttribute,  // getattr(a, b)
  kSlot,       // the same, where b is the slot's descriptor
  kItem,       // a[b]
  kItems,      // a container's items, as a list
  kLen,
  kType,
  kVars,
  kDistinct,  // whether no two operands are one object
  kTuple,     // of the operands
  kCall,      // the first operand, with the others
};
enum Test { kNoTest, kIs, kEquals };
// The constants that every guard begins with.
enum Constant { kMissing, kSameValue, kItemsOf, kOnError, kFixedConstants };

// Operand i is the result of step i, and operand ~i is constant i. From kDistinct on, an operation
// takes the `b` operands that begin at place `a` of a separate list. A failed test returns `path`.
struct GuardStep {
  int32_t operation, a, b, test, expected, path;
};

PyObject* owned(PyObject* object) { return Py_INCREF(object), object; }

PyObject* or_missing(PyObject* value, PyObject* error, PyObject* missing) {
  if (value || (PyErr_Occurred() && !PyErr_ExceptionMatches(error))) return value;
  PyErr_Clear();
  return owned(missing);
}

PyObject* item_of(PyObject* holder, PyObject* key, PyObject* missing) {
  if (PyDict_CheckExact(holder)) {
    PyObject* value = PyDict_GetItemWithError(holder, key);
    return value ? owned(value) : or_missing(nullptr, PyExc_LookupError, missing);
  }
  if ((PyList_CheckExact(holder) || PyTuple_CheckExact(holder)) && PyLong_CheckExact(key)) {
    const Py_ssize_t index = PyLong_AsSsize_t(key);
    if (index >= 0 && index < Py_SIZE(holder))
      return owned(PySequence_Fast_GET_ITEM(holder, index));
    PyErr_Clear();
  }
  return or_missing(PyObject_GetItem(holder, key), PyExc_LookupError, missing);
}

PyObject* slot_of(PyObject* holder, PyObject* slot, PyObject* missing) {
  if (Py_TYPE(slot) != &PyMemberDescr_Type) return owned(missing);
  PyTypeObject* type = Py_TYPE(holder);
  while (type && type != PyDescr_TYPE(slot)) type = type->tp_base;
  if (!type) return owned(missing);
  PyMemberDef* member = reinterpret_cast<PyMemberDescrObject*>(slot)->d_member;
  const char* memory = reinterpret_cast<const char*>(holder);
  if (member->type != T_OBJECT_EX) return PyMember_GetOne(memory, member);
  PyObject* value = *reinterpret_cast<PyObject* const*>(memory + member->offset);
  return owned(value ? value : missing);
}

// The values of a dict, and then its keys.
PyObject* items_of(PyObject* dict) {
  const Py_ssize_t size = PyDict_GET_SIZE(dict);
  PyObject *items = PyList_New(2 * size), *key, *value;
  if (!items) return nullptr;
  if (size != PyDict_GET_SIZE(dict)) {  // the allocation ran a finalizer
    Py_DECREF(items);
    return PyList_New(0);
  }
  for (Py_ssize_t place = 0, i = 0; PyDict_Next(dict, &place, &key, &value); ++i) {
    PyList_SET_ITEM(items, i, owned(value));
    PyList_SET_ITEM(items, size + i, owned(key));
  }
  return items;
}

// 1, 0, or -1 after an error.
int are_equal(PyObject* a, PyObject* b, PyObject* same_value) {
  if (Py_TYPE(a) != Py_TYPE(b)) return 0;
  if (PyLong_CheckExact(a) || PyUnicode_CheckExact(a) || PyBytes_CheckExact(a))
    return PyObject_RichCompareBool(a, b, Py_EQ);
  const auto answer =
      py::reinterpret_steal<py::object>(PyObject_CallFunctionObjArgs(same_value, a, b, nullptr));
  return answer ? PyObject_IsTrue(answer.ptr()) : -1;
}

PyObject* combine(int operation, PyObject** x, size_t count) {
  if (operation == kDistinct) {
    std::sort(x, x + count, std::less<PyObject*>());
    return PyBool_FromLong(std::adjacent_find(x, x + count) == x + count);
  }
  if (operation == kCall && count > 0) return PyObject_Vectorcall(x[0], x + 1, count - 1, nullptr);
  PyObject* tuple = PyTuple_New(static_cast<Py_ssize_t>(count));
  for (size_t i = 0; tuple && i < count; ++i) PyTuple_SET_ITEM(tuple, i, owned(x[i]));
  return tuple;
}

// The elements of a bytes object, which Python aligns for any plain type.
template <class T>
std::pair<const T*, size_t> elements_of(py::handle bytes) {
  require(PyBytes_Check(bytes.ptr()), "a guard's steps and operands are bytes");
  return {reinterpret_cast<const T*>(PyBytes_AS_STRING(bytes.ptr())),
          static_cast<size_t>(PyBytes_GET_SIZE(bytes.ptr())) / sizeof(T)};
}

// The call's four arguments come first, as if they were the results of steps.
py::object run_guard(py::handle step_bytes, py::handle list_bytes, const py::tuple& constants,
                     py::handle purpose, py::handle function, py::handle args, py::handle kwargs) {
  const auto [steps, n_steps] = elements_of<GuardStep>(step_bytes);
  const auto [lists, n_listed] = elements_of<int32_t>(list_bytes);
  const auto n_constants = static_cast<size_t>(PyTuple_GET_SIZE(constants.ptr()));
  require(n_constants >= kFixedConstants, "a guard lacks its fixed constants");
  PyObject* const* fixed = &PyTuple_GET_ITEM(constants.ptr(), 0);

  // The results, and after them room for a list of operands.
  const std::unique_ptr<PyObject*[]> memory(new PyObject*[4 + n_steps + n_listed]);
  PyObject **results = memory.get(), **listed = results + 4 + n_steps;
  size_t done = 0;
  for (py::handle given : {purpose, function, args, kwargs}) results[done++] = owned(given.ptr());
  const auto operand = [&](int32_t i) {  // one that is out of range is missing
    if (static_cast<size_t>(i) < done) return results[i];
    return fixed[static_cast<size_t>(~i) < n_constants ? ~i : kMissing];
  };

  PyObject* verdict = nullptr;
  for (const GuardStep* step = steps; step < steps + n_steps && !verdict; ++step) {
    PyObject *a = operand(step->a), *b = operand(step->b), *result;
    switch (step->operation) {
      case kSame:
        result = owned(a);
        break;
      case kAttribute:
        result = or_missing(PyObject_GetAttr(a, b), PyExc_AttributeError, fixed[kMissing]);
        break;
      case kSlot:
        result = slot_of(a, b, fixed[kMissing]);
        break;
      case kItem:
        result = item_of(a, b, fixed[kMissing]);
        break;
      case kItems:
        result = PyDict_CheckExact(a) ? items_of(a) : PyObject_CallOneArg(fixed[kItemsOf], a);
        break;
      case kLen: {
        const Py_ssize_t size = PyObject_Size(a);
        result = size < 0 ? nullptr : PyLong_FromSsize_t(size);
        break;
      }
      case kType:
        result = owned(reinterpret_cast<PyObject*>(Py_TYPE(a)));
        break;
      case kVars:
        result = PyObject_GenericGetDict(a, nullptr);
        break;
      default: {
        const size_t start = std::min(static_cast<size_t>(step->a), n_listed);
        const size_t count = std::min(static_cast<size_t>(step->b), n_listed - start);
        for (size_t i = 0; i < count; ++i) listed[i] = operand(lists[start + i]);
        result = combine(step->operation, listed, count);
      }
    }
    int holds = -1;
    if (result) {
      PyObject* expected = operand(step->expected);
      results[done++] = result;
      if (result == expected || step->test == kNoTest) continue;
      holds = step->test == kEquals ? are_equal(result, expected, fixed[kSameValue]) : 0;
    }
    if (holds <= 0) verdict = holds == 0 ? operand(step->path) : fixed[kOnError];
  }

  auto answer = py::reinterpret_borrow<py::object>(verdict ? verdict : results[done - 1]);
  std::optional<py::error_already_set> interrupt;  // such as Ctrl-C
  if (verdict && PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) interrupt.emplace();
  if (verdict) PyErr_Clear();
  for (size_t i = 0; i < done; ++i) Py_DECREF(results[i]);
  if (interrupt) throw *interrupt;
  return answer;
}

}  // namespace

void define_guard(py::module_& module) { define_direct<run_guard>(module, "run_guard"); }

}  // namespace tmlp
