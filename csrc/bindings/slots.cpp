// A constructor for a Python class with `__slots__`. Every op makes a Tensor, and filling its ten
// slots in Python takes an eighth of all the bytecode in an eager step.
#include <pybind11/pybind11.h>
#include <structmember.h>

#include <memory>
#include <vector>

#include "arrays.h"
#include "direct.h"

namespace tmlp {
namespace {

struct Plan {
  py::type type;
  std::vector<Py_ssize_t> offsets;  // of the slot that gets the argument, then of the others
  std::vector<py::object> values;   // of the others
};

Py_ssize_t offset_of(py::handle type, py::handle name) {
  const py::object slot = type.attr(name);
  require(
      Py_IS_TYPE(slot.ptr(), &PyMemberDescr_Type) &&
          PyType_IsSubtype(reinterpret_cast<PyTypeObject*>(type.ptr()), PyDescr_TYPE(slot.ptr())),
      "only slots can be filled");
  const PyMemberDef& member = *reinterpret_cast<PyMemberDescrObject*>(slot.ptr())->d_member;
  require(member.type == T_OBJECT_EX && !(member.flags & READONLY), "only slots can be filled");
  return member.offset;
}

PyObject* fill(PyObject* capsule, PyObject* const* given, Py_ssize_t count) {
  const Plan& plan = *static_cast<Plan*>(PyCapsule_GetPointer(capsule, nullptr));
  auto* type = reinterpret_cast<PyTypeObject*>(plan.type.ptr());
  if (count != 1 && !(count == 2 && PyObject_TypeCheck(given[1], type))) {
    return PyErr_Format(PyExc_TypeError, "expected a value, and at most a %s", type->tp_name);
  }
  PyObject* instance = count == 1 ? type->tp_alloc(type, 0) : Py_NewRef(given[1]);
  for (size_t i = 0; instance && i < plan.offsets.size(); ++i) {
    auto& slot = *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(instance) + plan.offsets[i]);
    Py_XSETREF(slot, Py_NewRef(i == 0 ? given[0] : plan.values[i - 1].ptr()));
  }
  return instance;
}

py::object slot_filler(py::type type, py::str first, py::kwargs others) {
  auto plan = std::make_unique<Plan>(Plan{type, {offset_of(type, first)}, {}});
  for (const auto [name, value] : others) {
    plan->offsets.push_back(offset_of(type, name));
    plan->values.push_back(py::reinterpret_borrow<py::object>(value));
  }
  const py::capsule capsule(plan.release(), [](void* data) { delete static_cast<Plan*>(data); });
  static PyMethodDef definition{"fill", direct::as_method(fill), METH_FASTCALL, nullptr};
  PyObject* function = PyCFunction_New(&definition, capsule.ptr());
  if (!function) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(function);
}

}  // namespace

void define_slots(py::module_& module) { module.def("slot_filler", slot_filler); }

}  // namespace tmlp
