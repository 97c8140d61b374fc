#include "probe.h"

namespace optix {

cached_name name_cache[1024];

std::string_view text_of(PyObject* string, owned& keep) noexcept {
    Py_ssize_t size = 0;
    if (const char* text = PyUnicode_AsUTF8AndSize(string, &size))
        return {text, static_cast<std::size_t>(size)};
    // Lone surrogates, as in a file name that is not UTF-8. The reader shows them as U+FFFD.
    for (const char* errors : {"surrogateescape", "surrogatepass"}) {
        PyErr_Clear();
        if (keep.reset(PyUnicode_AsEncodedString(string, "utf-8", errors)) != nullptr) {
            return {PyBytes_AS_STRING(keep.get()),
                    static_cast<std::size_t>(PyBytes_GET_SIZE(keep.get()))};
        }
    }
    PyErr_Clear();
    return {};
}

bool check_name(PyObject* name) noexcept {
    if (PyUnicode_Check(name)) return true;
    PyErr_Format(PyExc_TypeError, "a name must be a str, not %.100s", Py_TYPE(name)->tp_name);
    return false;
}

std::uint32_t look_up_name(PyObject* name) noexcept {
    owned keep;
    const std::uint32_t number = core::intern({text_of(name, keep)});
    if (PyUnicode_CheckExact(name) && PyUnicode_GET_LENGTH(name) <= 1024) {
        cached_name& entry = cache_entry(name);
        entry.number = number;
        Py_XSETREF(entry.object,
                   Py_NewRef(name));  // held, so that no other string gets its address
    }
    return number;
}

}  // namespace optix
