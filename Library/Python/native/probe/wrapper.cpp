// A plain function wrapped in a span. Generators and coroutines are wrapped in Python.
#include <cstddef>

#include "probe.h"

namespace optix {
namespace {

struct wrapper_object {
    PyObject ob_base;
    vectorcallfunc call;
    PyObject* function;
    PyObject* name;
    PyObject* arguments;
    PyObject* dict;
    PyObject* weak_references;
};

PyTypeObject wrapper_type = blank_type("optix.Wrapper", sizeof(wrapper_object));

wrapper_object* as_wrapper(PyObject* object) noexcept {
    return reinterpret_cast<wrapper_object*>(object);
}

PyObject* call(PyObject* object, PyObject* const* args, std::size_t flags, PyObject* keys) {
    wrapper_object* self = as_wrapper(object);
    const core::token begun = begin(self->name, self->arguments);
    PyObject* function = self->function;
    PyObject* result =
        PyFunction_Check(function)
            ? reinterpret_cast<PyFunctionObject*>(function)->vectorcall(function, args, flags, keys)
            : PyObject_Vectorcall(function, args, flags, keys);
    if (begun != 0) core::end_span(begun);
    return result;
}

PyObject* make(PyTypeObject* type, PyObject* args, PyObject* /*keywords*/) {
    PyObject *function = nullptr, *name = nullptr, *arguments = nullptr;
    if (PyArg_ParseTuple(args, "OUO", &function, &name, &arguments) == 0) return nullptr;
    PyObject* object = type->tp_alloc(type, 0);
    if (object == nullptr) return nullptr;
    wrapper_object* self = as_wrapper(object);
    self->call = call;
    self->function = Py_NewRef(function);
    self->name = Py_NewRef(name);
    self->arguments = PyTuple_Check(arguments) ? Py_NewRef(arguments) : nullptr;
    return object;
}

PyObject* bind(PyObject* self, PyObject* instance, PyObject* /*type*/) {
    return instance == nullptr || instance == Py_None ? Py_NewRef(self)
                                                      : PyMethod_New(self, instance);
}

// What the wrapper lacks is the function's: __code__, __defaults__, a cache's cache_info.
PyObject* get_attribute(PyObject* self, PyObject* name) {
    PyObject* value = PyObject_GenericGetAttr(self, name);
    if (value != nullptr || PyErr_ExceptionMatches(PyExc_AttributeError) == 0) return value;
    PyErr_Clear();
    return PyObject_GetAttr(as_wrapper(self)->function, name);
}

PyObject* reduce(PyObject* self, PyObject* /*unused*/) {
    const owned module(PyImport_ImportModule("optix._record.decorate"));
    if (!module) return nullptr;
    const wrapper_object* wrapper = as_wrapper(self);
    return PyObject_CallMethod(module.get(), "reduce", "OOOO", self, wrapper->function,
                               wrapper->name,
                               wrapper->arguments != nullptr ? wrapper->arguments : Py_None);
}

int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(as_wrapper(self)->function);
    Py_VISIT(as_wrapper(self)->arguments);
    Py_VISIT(as_wrapper(self)->dict);
    return 0;
}

void destroy(PyObject* object) {
    wrapper_object* self = as_wrapper(object);
    PyObject_GC_UnTrack(object);
    if (self->weak_references != nullptr) PyObject_ClearWeakRefs(object);
    for (PyObject* held : {self->function, self->name, self->arguments, self->dict})
        Py_XDECREF(held);
    Py_TYPE(object)->tp_free(object);
}

}  // namespace

PyObject* decorate(PyObject* function, PyObject* name, PyObject* arguments) {
    const owned module(PyImport_ImportModule("optix._record.decorate"));
    if (!module) return nullptr;
    return PyObject_CallMethod(module.get(), "decorate", "OOO", function,
                               name != nullptr ? name : Py_None,
                               arguments != nullptr ? arguments : Py_None);
}

bool add_wrapper_type(PyObject* module) {
    static PyMethodDef methods[] = {{"__reduce__", reduce, METH_NOARGS, nullptr}, {}};
    static PyGetSetDef attributes[] = {
        {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, nullptr, nullptr},
        // So that isinstance() and inspect take it for the function that it stands for.
        {"__class__",
         [](PyObject* self, void*) { return Py_NewRef(Py_TYPE(as_wrapper(self)->function)); },
         nullptr, nullptr, nullptr},
        {}};
    // As a method descriptor, it is called with `self` and no bound method is made.
    wrapper_type.tp_flags |=
        Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_METHOD_DESCRIPTOR;
    wrapper_type.tp_vectorcall_offset = offsetof(wrapper_object, call);
    wrapper_type.tp_dictoffset = offsetof(wrapper_object, dict);
    wrapper_type.tp_weaklistoffset = offsetof(wrapper_object, weak_references);
    wrapper_type.tp_new = make;
    wrapper_type.tp_call = PyVectorcall_Call;
    wrapper_type.tp_descr_get = bind;
    wrapper_type.tp_getattro = get_attribute;
    wrapper_type.tp_repr = [](PyObject* self) { return PyObject_Repr(as_wrapper(self)->function); };
    wrapper_type.tp_traverse = traverse;
    wrapper_type.tp_dealloc = destroy;
    wrapper_type.tp_methods = methods;
    wrapper_type.tp_getset = attributes;
    return PyModule_AddType(module, &wrapper_type) == 0;
}

}  // namespace optix
