// Events with arguments, and what the recorder needs to know of Python's threads and tasks.
#include <algorithm>
#include <array>

#include "probe.h"

namespace optix {
namespace {

using core::value_type;

// Only modules that the program has imported are consulted.
PyObject* loaded_module(const char* name) noexcept {
    return PyDict_GetItemString(PyImport_GetModuleDict(), name);
}

// threading.current_thread() would register a thread that Python did not start.
void name_this_thread() noexcept {
    static thread_local bool named = false;
    PyObject* threading = named ? nullptr : loaded_module("threading");
    if (threading == nullptr) return;
    named = true;
    owned value;
    const owned ident(PyLong_FromUnsignedLong(PyThread_get_thread_ident()));
    if (ident && value.reset(PyObject_GetAttrString(threading, "_active")) != nullptr &&
        value.reset(PyObject_GetItem(value.get(), ident.get())) != nullptr &&
        value.reset(PyObject_GetAttrString(value.get(), "name")) != nullptr &&
        PyUnicode_Check(value.get())) {
        owned keep;
        core::name_thread(text_of(value.get(), keep));
    }
    PyErr_Clear();
}

// Values are converted without calling the program's own __repr__, which may be slow, may raise,
// or may wait for a GPU.
class argument_values {
public:
    argument_values(PyObject* keys, PyObject* const* values) noexcept
        : size_(keys == nullptr ? 0
                                : std::min<std::size_t>(
                                      static_cast<std::size_t>(PyTuple_GET_SIZE(keys)), most)) {
        for (std::size_t i = 0; i < size_; ++i) {
            items_[i].name =
                text_of(PyTuple_GET_ITEM(keys, static_cast<Py_ssize_t>(i)), kept_[i].name);
            convert(values[i], items_[i], kept_[i]);
        }
    }

    core::argument_list list() const noexcept { return {items_.data(), size_}; }

private:
    static constexpr std::size_t most = 32;
    struct storage {
        owned name, value, text;
    };

    static bool is_plain(PyObject* value) noexcept {
        return value == Py_None || PyBool_Check(value) || PyLong_CheckExact(value) ||
               PyFloat_CheckExact(value) || PyUnicode_Check(value);
    }

    static void convert(PyObject* value, core::argument& out, storage& kept) noexcept {
        int overflow = 0;
        if (value == Py_None) {
            out.type = value_type::null;
        } else if (PyUnicode_Check(value)) {
            out.type = value_type::text;
            out.text = text_of(value, kept.text);
        } else if (PyFloat_Check(value)) {
            out.type = value_type::real;
            out.real = PyFloat_AS_DOUBLE(value);
        } else if (PyLong_Check(value) &&
                   (out.integer = PyLong_AsLongLongAndOverflow(value, &overflow), overflow == 0)) {
            out.type = PyBool_Check(value) ? value_type::boolean : value_type::integer;
        } else {
            static PyObject* describe = nullptr;
            if (describe == nullptr) {
                const owned module(PyImport_ImportModule("optix._record.arguments"));
                describe = module ? PyObject_GetAttrString(module.get(), "plain") : nullptr;
            }
            PyObject* plain = describe != nullptr
                                  ? kept.value.reset(PyObject_CallOneArg(describe, value))
                                  : nullptr;
            PyErr_Clear();
            if (plain != nullptr && PyBytes_Check(plain)) {
                out.type = value_type::json;
                out.text = {PyBytes_AS_STRING(plain),
                            static_cast<std::size_t>(PyBytes_GET_SIZE(plain))};
            } else if (plain != nullptr && plain != value && is_plain(plain)) {
                convert(plain, out, kept);
            }
        }
    }

    std::size_t size_;
    std::array<core::argument, most> items_;
    std::array<storage, most> kept_;
};

}  // namespace

std::uint64_t find_task() noexcept {
    name_this_thread();
    PyObject* asyncio = current_context() != nullptr ? loaded_module("asyncio") : nullptr;
    if (asyncio == nullptr) return 0;
    static PyObject* const running_loop = PyUnicode_InternFromString("_get_running_loop");
    static PyObject* const current_task = PyUnicode_InternFromString("current_task");
    const owned loop(PyObject_CallMethodNoArgs(asyncio, running_loop));
    const owned task(loop && loop.get() != Py_None
                         ? PyObject_CallMethodOneArg(asyncio, current_task, loop.get())
                         : nullptr);
    PyErr_Clear();
    return task && task.get() != Py_None ? reinterpret_cast<std::uintptr_t>(task.get()) : 0;
}

core::token begin_with_arguments(PyObject* name, PyObject* keys, PyObject* const* values) noexcept {
    const argument_values arguments(keys, values);
    core::enter_task(current_context(), find_task);
    owned keep;
    return core::begin_span({text_of(name, keep)}, arguments.list());
}

PyObject* mark(PyObject* /*module*/, PyObject* const* args, Py_ssize_t count, PyObject* keys) {
    if (count != 1) return PyErr_Format(PyExc_TypeError, "mark() takes one name, then keywords");
    if (!check_name(args[0])) return nullptr;
    if (core::active()) {
        const argument_values arguments(keys, args + 1);
        core::enter_task(current_context(), find_task);
        owned keep;
        core::record_mark({text_of(args[0], keep)}, arguments.list());
    }
    Py_RETURN_NONE;
}

PyObject* counter(PyObject* /*module*/, PyObject* args, PyObject* keywords) {
    static const char* names[] = {"name", "value", nullptr};
    PyObject* name = nullptr;
    double value = 0;
    if (PyArg_ParseTupleAndKeywords(args, keywords, "Ud:counter", const_cast<char**>(names), &name,
                                    &value) == 0) {
        return nullptr;
    }
    if (core::active()) {
        core::enter_task(current_context(), find_task);
        owned keep;
        xsigma::counter(text_of(name, keep), value);
    }
    Py_RETURN_NONE;
}

}  // namespace optix
