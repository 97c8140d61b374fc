// What optix.span("name") returns: a context manager, which can also decorate.
//
// Each `with` gets an object of its own, which remembers its begin; that is what keeps interleaved
// tasks and generators apart. Objects come from a free list, and `__enter__` and `__exit__` bind to
// the object itself, not to a new method, so a span allocates nothing.
#include <cstddef>
#include <new>
#include <vector>

#include "probe.h"

namespace optix {
namespace {

// An entry made while an earlier one of the same object was still open.
struct reentry {
    core::token begin;
    const void* frame;
    const void* context;
    const void* thread;
};

struct span_object {
    PyObject ob_base;
    vectorcallfunc call;
    PyObject* name;
    PyObject* arguments;
    core::token begin;
    bool entered;
    std::vector<reentry>* reentries;
};

PyTypeObject span_type = blank_type("optix.Span", sizeof(span_object));
PyTypeObject binder_type = blank_type("optix.SpanMethod", sizeof(PyObject) + sizeof(PyObject*));
PyTypeObject ready_type = blank_type("optix.Ready", sizeof(PyObject) + sizeof(PyObject*));

constexpr std::size_t most_spares = 256;
span_object* spares[most_spares];
std::size_t spare_count = 0;

span_object* as_span(PyObject* object) noexcept { return reinterpret_cast<span_object*>(object); }
PyObject*& held_by(PyObject* object) noexcept { return *reinterpret_cast<PyObject**>(object + 1); }

reentry here() noexcept { return {0, PyEval_GetFrame(), current_context(), PyThreadState_Get()}; }

PyObject* reenter(span_object* self) {
    reentry entry = here();
    try {
        if (self->reentries == nullptr) self->reentries = new std::vector<reentry>;
        entry.begin = begin(self->name, self->arguments);
        self->reentries->push_back(entry);
    } catch (const std::bad_alloc&) {
        return PyErr_NoMemory();
    }
    return Py_NewRef(self);
}

// A `with` leaves from the frame that entered. A helper such as ExitStack does not, but stays in
// its task. What matches neither is the object's first entry.
bool leave_reentry(span_object* self) {
    auto& entries = *self->reentries;
    const reentry now = here();
    auto found = entries.rend();
    for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
        if (entry->frame == now.frame) {
            found = entry;
            break;
        }
        // A frame that is suspended or still running has a `with` of its own to leave.
        if (found == entries.rend() && entry->context == now.context &&
            entry->thread == now.thread && (!self->entered || entry->frame == nullptr)) {
            found = entry;
        }
    }
    if (found == entries.rend()) {
        if (self->entered) return false;
        found = entries.rbegin();
    }
    if (found->begin != 0) core::end_span(found->begin);
    entries.erase(std::next(found).base());
    return true;
}

inline PyObject* enter(PyObject* object, PyObject* /*unused*/ = nullptr) {
    span_object* self = as_span(object);
    if (self->entered) return reenter(self);
    self->entered = true;
    self->begin = begin(self->name, self->arguments);
    return Py_NewRef(object);
}

inline PyObject* leave(PyObject* object, PyObject* /*exception*/ = nullptr) {
    span_object* self = as_span(object);
    if (self->reentries != nullptr && !self->reentries->empty() && leave_reentry(self))
        Py_RETURN_NONE;
    if (self->entered && self->begin != 0) core::end_span(self->begin);
    self->entered = false;
    Py_RETURN_NONE;
}

// Called as `type(span).__enter__(span)`, the frame is a helper's, and says nothing.
PyObject* enter_through_helper(PyObject* object, PyObject* /*unused*/) {
    const bool again = as_span(object)->entered;
    PyObject* result = enter(object);
    if (result != nullptr && again) as_span(object)->reentries->back().frame = nullptr;
    return result;
}

// The object is its own bound __enter__ and __exit__; the number of arguments tells them apart.
PyObject* call(PyObject* object, PyObject* const* args, std::size_t flags, PyObject* keys) {
    const Py_ssize_t count = PyVectorcall_NARGS(flags);
    if (keys == nullptr) {
        if (count == 0) return enter(object);
        if (count == 3) return leave(object);
        if (count == 1) return decorate(args[0], as_span(object)->name, as_span(object)->arguments);
    }
    return PyErr_Format(PyExc_TypeError,
                        "a span goes in a with statement, or decorates one function");
}

PyObject* bind(PyObject* binder, PyObject* object, PyObject* /*type*/) {
    return Py_NewRef(object != nullptr && Py_IS_TYPE(object, &span_type) ? object
                                                                         : held_by(binder));
}

// An awaitable that is done at once. It takes over the reference to `value`.
PyObject* ready(PyObject* value) {
    if (value == nullptr) return nullptr;
    PyObject* result = PyObject_New(PyObject, &ready_type);
    if (result == nullptr) {
        Py_DECREF(value);
        return nullptr;
    }
    held_by(result) = value;
    return result;
}

PyObject* finish_ready(PyObject* self) {
    if (held_by(self) != Py_None) PyErr_SetObject(PyExc_StopIteration, held_by(self));
    return nullptr;
}

void free_holder(PyObject* self) {
    Py_DECREF(held_by(self));
    PyObject_Free(self);
}

void free_span(PyObject* object) {
    span_object* self = as_span(object);
    Py_DECREF(self->name);
    Py_XDECREF(self->arguments);
    if (self->reentries != nullptr) delete self->reentries;
    if (spare_count < most_spares) {
        spares[spare_count++] = self;
    } else {
        PyObject_Free(self);
    }
}

PyObject* make_span(PyObject* name, PyObject* arguments) {
    span_object* self = nullptr;
    if (spare_count != 0) {
        self = spares[--spare_count];
        Py_SET_REFCNT(self, 1);
    } else if ((self = PyObject_New(span_object, &span_type)) != nullptr) {
        self->call = call;
    } else {
        Py_XDECREF(arguments);
        return nullptr;
    }
    self->name = Py_NewRef(name);
    self->arguments = arguments;
    self->entered = false;
    self->reentries = nullptr;
    return &self->ob_base;
}

PyObject* span_generally(PyObject* const* args, Py_ssize_t count, PyObject* keys) {
    if (count != 1) {
        return PyErr_Format(PyExc_TypeError, "span() takes one name or function, then keywords");
    }
    const bool decorates = !PyUnicode_Check(args[0]) && (PyCallable_Check(args[0]) != 0 ||
                                                         Py_TYPE(args[0])->tp_descr_get != nullptr);
    if (!decorates && !check_name(args[0])) return nullptr;
    PyObject* arguments = nullptr;
    if (const Py_ssize_t size = keys != nullptr ? PyTuple_GET_SIZE(keys) : 0; size != 0) {
        if ((arguments = PyTuple_New(size + 1)) == nullptr) return nullptr;
        PyTuple_SET_ITEM(arguments, 0, Py_NewRef(keys));
        for (Py_ssize_t i = 1; i <= size; ++i) PyTuple_SET_ITEM(arguments, i, Py_NewRef(args[i]));
    }
    if (!decorates) return make_span(args[0], arguments);
    const owned kept(arguments);
    return decorate(args[0], nullptr, arguments);
}

PyObject* reduce(PyObject* object, PyObject* /*unused*/) {
    const owned module(PyImport_ImportModule("optix._record.decorate"));
    const owned remake(module ? PyObject_GetAttrString(module.get(), "make_span") : nullptr);
    PyObject* arguments = as_span(object)->arguments;
    if (!remake) return nullptr;
    return Py_BuildValue("O(OO)", remake.get(), as_span(object)->name,
                         arguments != nullptr ? arguments : Py_None);
}

bool add_binder(PyMethodDef* method) {
    PyObject* unbound = PyDescr_NewMethod(&span_type, method);
    const owned binder(unbound != nullptr ? PyObject_New(PyObject, &binder_type) : nullptr);
    if (!binder) return false;
    held_by(binder.get()) = unbound;
    return PyDict_SetItemString(span_type.tp_dict, method->ml_name, binder.get()) == 0;
}

}  // namespace

PyObject* span(PyObject* /*module*/, PyObject* const* args, Py_ssize_t count, PyObject* keys) {
    if (count == 1 && keys == nullptr && PyUnicode_CheckExact(args[0]))
        return make_span(args[0], nullptr);
    return span_generally(args, count, keys);
}

bool add_span_type(PyObject* module) {
    static PyMethodDef methods[] = {
        {"__aenter__", [](PyObject* self, PyObject*) { return ready(enter(self)); }, METH_NOARGS,
         nullptr},
        {"__aexit__", [](PyObject* self, PyObject*) { return ready(leave(self)); }, METH_VARARGS,
         nullptr},
        {"__reduce__", reduce, METH_NOARGS, nullptr},
        {}};
    static PyMethodDef unbound[] = {{"__enter__", enter_through_helper, METH_NOARGS, nullptr},
                                    {"__exit__", leave, METH_VARARGS, nullptr}};
    static PyAsyncMethods awaitable{PyObject_SelfIter, nullptr, nullptr, nullptr};

    ready_type.tp_as_async = &awaitable;
    ready_type.tp_iter = PyObject_SelfIter;
    ready_type.tp_iternext = finish_ready;
    ready_type.tp_dealloc = binder_type.tp_dealloc = free_holder;
    binder_type.tp_descr_get = bind;
    span_type.tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
    span_type.tp_vectorcall_offset = offsetof(span_object, call);
    span_type.tp_call = PyVectorcall_Call;
    span_type.tp_dealloc = free_span;
    span_type.tp_methods = methods;
    if (PyType_Ready(&ready_type) != 0 || PyType_Ready(&binder_type) != 0 ||
        PyModule_AddType(module, &span_type) != 0 || !add_binder(&unbound[0]) ||
        !add_binder(&unbound[1])) {
        return false;
    }
    PyType_Modified(&span_type);
    return true;
}

}  // namespace optix
