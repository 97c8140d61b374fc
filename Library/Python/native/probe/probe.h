// optix._native.probe uses CPython's own API: a binding library's call overhead exceeds a span's
// cost.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "recorder/recorder.h"

namespace optix {

namespace core = xsigma::detail;

// Owns one reference.
class owned {
public:
    explicit owned(PyObject* object = nullptr) noexcept : object_(object) {}
    owned(const owned&) = delete;
    owned& operator=(const owned&) = delete;
    ~owned() { Py_XDECREF(object_); }

    PyObject* get() const noexcept { return object_; }
    explicit operator bool() const noexcept { return object_ != nullptr; }
    PyObject* reset(PyObject* object) noexcept {
        Py_XSETREF(object_, object);
        return object;
    }

private:
    PyObject* object_;
};

// names.cpp
// A string's UTF-8, which lives as long as the string and `keep` do.
std::string_view text_of(PyObject* string, owned& keep) noexcept;
// Sets TypeError unless `name` is a string.
bool check_name(PyObject* name) noexcept;
std::uint32_t look_up_name(PyObject* name) noexcept;

// Literals are the same object each time, so a name's number is found by its address.
struct cached_name {
    PyObject* object;
    std::uint32_t number;
};
extern cached_name name_cache[1024];

inline cached_name& cache_entry(PyObject* name) noexcept {
    return name_cache[(reinterpret_cast<std::uintptr_t>(name) >> 4) % 1024];
}

inline std::uint32_t name_number(PyObject* name) noexcept {
    const cached_name& entry = cache_entry(name);
    return entry.object == name ? entry.number : look_up_name(name);
}

// events.cpp
std::uint64_t find_task() noexcept;
// `keys` is a tuple of strings, or null, with as many `values`.
core::token begin_with_arguments(PyObject* name, PyObject* keys, PyObject* const* values) noexcept;
PyObject* mark(PyObject* module, PyObject* const* args, Py_ssize_t count, PyObject* keys);
PyObject* counter(PyObject* module, PyObject* args, PyObject* keywords);

// Each asyncio task runs in a context of its own, so this changes whenever the task does.
inline const void* current_context() noexcept { return PyThreadState_Get()->context; }

// `arguments` is null, or a tuple of the keys' tuple and then the values.
inline core::token begin(PyObject* name, PyObject* arguments) noexcept {
    if (!core::active()) return 0;
    if (arguments != nullptr) {
        return begin_with_arguments(name, PyTuple_GET_ITEM(arguments, 0),
                                    &PyTuple_GET_ITEM(arguments, 1));
    }
    const std::uint32_t number = name_number(name);
    if (number == 0) return begin_with_arguments(name, nullptr, nullptr);
    return core::begin_task_span(number, current_context(), find_task);
}

// span.cpp
PyObject* span(PyObject* module, PyObject* const* args, Py_ssize_t count, PyObject* keys);
bool add_span_type(PyObject* module);

// wrapper.cpp
// Returns `function` wrapped in a span, named after it if `name` is null.
PyObject* decorate(PyObject* function, PyObject* name, PyObject* arguments);
bool add_wrapper_type(PyObject* module);

// A type with nothing set yet; C++17 has no designated initialisers.
inline PyTypeObject blank_type(const char* name, std::size_t size) noexcept {
    PyTypeObject type{};
    type.ob_base = PyVarObject{PyObject_HEAD_INIT(nullptr) 0};
    type.tp_name = name;
    type.tp_basicsize = static_cast<Py_ssize_t>(size);
    type.tp_flags = Py_TPFLAGS_DEFAULT;
    return type;
}

template <typename Function>
PyCFunction as_method(Function* function) noexcept {
    return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

}  // namespace optix
