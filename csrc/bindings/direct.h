// Functions that Python calls with no dispatch between. pybind11's search for an overload takes as
// long as a small kernel does. These take their arguments by position only.
#pragma once

#include <pybind11/pybind11.h>

#include <type_traits>
#include <utility>

namespace tmlp {

namespace py = pybind11;

namespace direct {

// Sets the Python error that pybind11 would have made of the exception that is being handled.
inline PyObject* fail() {
  const py::cpp_function rethrow(
      [error = std::current_exception()] { std::rethrow_exception(error); });
  return PyObject_CallNoArgs(rethrow.ptr());
}

template <class T>
auto argument(py::handle value) {
  if constexpr (std::is_same_v<T, py::handle>) {
    return value;
  } else if constexpr (std::is_same_v<T, const py::tuple&>) {
    if (!PyTuple_Check(value.ptr()))
      throw py::type_error("a kernel got something else for a tuple");
    return py::reinterpret_borrow<py::tuple>(value);
  } else {
    return value.cast<std::decay_t<T>>();
  }
}

template <class Result, class... Arguments, class F, size_t... I>
PyObject* call(F function, PyObject* const* given, Py_ssize_t count, std::index_sequence<I...>) {
  try {
    if (count != sizeof...(I)) throw py::type_error("a kernel got the wrong number of arguments");
    if constexpr (std::is_void_v<Result>) {
      function(argument<Arguments>(given[I])...);
      return py::none().release().ptr();
    } else if constexpr (std::is_same_v<Result, py::object>) {
      return function(argument<Arguments>(given[I])...).release().ptr();
    } else {
      return py::cast(function(argument<Arguments>(given[I])...)).release().ptr();
    }
  } catch (const std::exception&) {
    return fail();
  }
}

template <class Result, class... Arguments>
PyObject* invoke(Result (*function)(Arguments...), PyObject*, PyObject* const* given,
                 Py_ssize_t count) {
  return call<Result, Arguments...>(function, given, count,
                                    std::index_sequence_for<Arguments...>());
}

template <class Result, class Class, class... Arguments>
PyObject* invoke(Result (Class::*method)(Arguments...), PyObject* self, PyObject* const* given,
                 Py_ssize_t count) {
  const auto bound = [=](Arguments... arguments) {
    // Python has checked the type of `self`, which a cast would look up again by its name.
    const auto held = reinterpret_cast<py::detail::instance*>(self)->get_value_and_holder();
    if (!held.holder_constructed()) throw py::type_error("the object's __init__ has not run");
    return (held.value_ptr<Class>()->*method)(arguments...);
  };
  return call<Result, Arguments...>(bound, given, count, std::index_sequence_for<Arguments...>());
}

template <auto F>
PyObject* entry(PyObject* self, PyObject* const* given, Py_ssize_t count) {
  return direct::invoke(F, self, given, count);
}

// CPython's tables hold functions of every signature under one type.
template <class F>
PyCFunction as_method(F* function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

}  // namespace direct

// Defines the function `F` in a module, or the method `F` in a class.
template <auto F>
void define_direct(py::handle scope, const char* name) {
  static PyMethodDef definition{name, direct::as_method(direct::entry<F>), METH_FASTCALL, nullptr};
  const auto function = py::reinterpret_steal<py::object>(
      PyType_Check(scope.ptr())
          ? PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(scope.ptr()), &definition)
          : PyCFunction_NewEx(&definition, scope.ptr(), scope.attr("__name__").ptr()));
  if (!function) throw py::error_already_set();
  scope.attr(name) = function;
}

}  // namespace tmlp
