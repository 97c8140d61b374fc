#include "functions.h"

namespace optix {
namespace {

PyObject* start(PyObject* /*module*/, PyObject* questions) {
    if (!start_following(questions) || !attach_to_interpreter()) return nullptr;
    Py_RETURN_NONE;
}

PyObject* stop(PyObject* /*module*/, PyObject* /*unused*/) {
    const bool detached = detach_from_interpreter();
    stop_following();
    if (!detached) return nullptr;
    Py_RETURN_NONE;
}

PyMethodDef functions[] = {{"start", start, METH_O, nullptr},
                           {"stop", stop, METH_NOARGS, nullptr},
                           {"watch_modules", watch_modules, METH_VARARGS, nullptr},
                           {"unwatch_modules", unwatch_modules, METH_NOARGS, nullptr},
                           {}};

PyModuleDef definition = {PyModuleDef_HEAD_INIT,
                          "optix._native.functions",
                          nullptr,
                          -1,
                          functions,
                          nullptr,
                          nullptr,
                          nullptr,
                          nullptr};

}  // namespace
}  // namespace optix

PyMODINIT_FUNC PyInit_functions() { return PyModule_Create(&optix::definition); }
