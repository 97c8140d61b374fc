// A Python extension with a C++ span.
#include <Python.h>
#include <xsigma/profiler.h>

#include <chrono>
#include <thread>

static PyObject* work(PyObject* /*module*/, PyObject* /*args*/) {
    XSIGMA_PROFILE_SCOPE("native work");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    Py_RETURN_NONE;
}

PyMODINIT_FUNC PyInit_extension() {
    static PyMethodDef methods[] = {{"work", work, METH_NOARGS, nullptr}, {}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "extension", nullptr, -1, methods};
    return PyModule_Create(&module);
}
