// What both halves of the bindings need: NumPy arrays in and out, and the GIL.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <chrono>
#include <thread>
#include <vector>

#include "../runtime/build.h"

namespace tmlp {

namespace py = pybind11;

bool is_array(py::handle value);
// False unless `value` is an aligned array of real numbers in the machine's byte order.
bool try_array(py::handle value, ArrayRef& array);
// The same, or a TypeError.
ArrayRef array_of(py::handle value);
std::vector<ArrayRef> arrays_of(const py::tuple& values);
DType real_dtype_of(py::handle dtype);
DType float_dtype_of(py::handle dtype);
bool same_dtype(PyObject* a, PyObject* b);
Shape shape_of(py::handle sequence);

// An uninitialised C-ordered array.
py::object new_array(const Shape& shape, DType dtype);
// A C-ordered copy of an array whose rows are contiguous.
py::object copy_of_rows(py::handle array);
// The array that holds the memory of `array`.
py::object owner(py::handle array);
// Whether both are arrays, of one shape and dtype.
bool are_alike(py::handle a, py::handle b);
// Whether `value` is an array of this shape (a tuple) and dtype and, if `packed`, in C order.
bool has_layout(py::handle value, py::handle shape, py::handle dtype, bool packed);
// A read-only view of `array`.
py::object broadcast_to(py::handle array, py::handle shape);

int op_of(py::handle name);

// A Csr that keeps its arrays alive.
struct CsrHandle {
  Csr csr;
  py::tuple arrays;
};

// Below this, about 5 us, giving up the GIL and queueing for it again costs more than it frees.
constexpr double kCyclesWorthTheGil = 20000;

// Runs `call`, which may wait for the GIL. If the interpreter is exiting, that wait ends a daemon
// thread by unwinding it, and our destructors would free Python objects without the GIL. The thread
// sleeps until the process ends instead.
template <class F>
void enter_python(F call) {
  try {
    call();
  } catch (const std::exception&) {
    throw;
  } catch (...) {
    while (true) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

inline void take_gil(PyThreadState* state) {
  enter_python([state] { PyEval_RestoreThread(state); });
}

template <class F>
void without_gil(F work) {
  std::exception_ptr error;
  PyThreadState* state = PyEval_SaveThread();
  try {
    work(state);
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  take_gil(state);
  if (error) std::rethrow_exception(error);
}

void define_eager_kernels(py::module_& module);
void define_program(py::module_& module);
void define_guard(py::module_& module);

}  // namespace tmlp
