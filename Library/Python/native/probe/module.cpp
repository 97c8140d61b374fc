#include "probe.h"

namespace optix {
namespace {

PyObject* step(PyObject* /*module*/, PyObject* /*unused*/) {
    xsigma::step();
    Py_RETURN_NONE;
}

PyMethodDef functions[] = {
    {"span", as_method(span), METH_FASTCALL | METH_KEYWORDS,
     "span($module, name, /, **arguments)\n--\n\n"
     "Time a block (`with`, `async with`) or each call of a function (as a decorator)."},
    {"mark", as_method(mark), METH_FASTCALL | METH_KEYWORDS,
     "mark($module, name, /, **arguments)\n--\n\nRecord an instant."},
    {"counter", as_method(counter), METH_VARARGS | METH_KEYWORDS,
     "counter($module, name, value)\n--\n\nRecord the value that a quantity has from now on."},
    {"step", step, METH_NOARGS,
     "step($module)\n--\n\nEnd one iteration of the main loop, and begin the next."},
    {}};

// Its free list and name cache rely on one interpreter with a GIL, which is what this form
// declares.
PyModuleDef definition = {PyModuleDef_HEAD_INIT,
                          "optix._native.probe",
                          nullptr,
                          -1,
                          functions,
                          nullptr,
                          nullptr,
                          nullptr,
                          nullptr};

}  // namespace
}  // namespace optix

PyMODINIT_FUNC PyInit_probe() {
    PyObject* module = PyModule_Create(&optix::definition);
    if (module != nullptr && !(optix::add_span_type(module) && optix::add_wrapper_type(module)))
        Py_CLEAR(module);
    return module;
}
