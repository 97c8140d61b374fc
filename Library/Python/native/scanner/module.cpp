// optix._native.scanner: the per-event work of reading a Chrome trace that no library does.
#include <nanobind/nanobind.h>

#include <algorithm>

#include "events.h"
#include "times.h"

namespace nb = nanobind;
namespace scanner = optix::scanner;

namespace {

// The bytes of a Python object, which cannot be resized while they are borrowed.
class borrowed_text {
public:
    explicit borrowed_text(nb::handle object) {
        if (PyObject_GetBuffer(object.ptr(), &buffer_, PyBUF_SIMPLE) != 0) throw nb::python_error();
    }
    borrowed_text(const borrowed_text&) = delete;
    borrowed_text& operator=(const borrowed_text&) = delete;
    ~borrowed_text() { PyBuffer_Release(&buffer_); }

    std::string_view view() const {
        return {static_cast<const char*>(buffer_.buf), static_cast<std::size_t>(buffer_.len)};
    }

private:
    Py_buffer buffer_{};
};

template <typename T>
nb::bytes as_bytes(const std::vector<T>& values) {
    return nb::bytes(values.data(), values.size() * sizeof(T));
}

nb::tuple scan(nb::handle text, bool final) {
    const borrowed_text borrowed(text);
    scanner::scan_result result;
    {
        const nb::gil_scoped_release release;
        result = scanner::scan(borrowed.view(), final);
    }
    return nb::make_tuple(as_bytes(result.pieces), result.used, static_cast<int>(result.reason));
}

nb::bytes nanoseconds(const nb::bytes& texts) {
    const std::string_view text(texts.c_str(), texts.size());
    std::vector<std::int64_t> times;
    for (std::size_t at = 0; at <= text.size();) {
        const std::size_t end = std::min(text.find('\0', at), text.size());
        times.push_back(scanner::nanoseconds(text.substr(at, end - at)));
        at = end + 1;
    }
    return as_bytes(times);
}

}  // namespace

NB_MODULE(scanner, module) {
    module.attr("NEEDS_MORE") = static_cast<int>(scanner::stop::needs_more);
    module.attr("ENDED") = static_cast<int>(scanner::stop::ended);
    module.attr("CLOSED") = static_cast<int>(scanner::stop::closed);
    module.attr("TOO_DEEP") = static_cast<int>(scanner::stop::too_deep);
    module.attr("DAMAGED") = static_cast<int>(scanner::damaged);
    module.attr("MARKED") = static_cast<int>(scanner::marked);
    module.attr("APART") = static_cast<int>(scanner::apart);
    module.attr("MAX_DEPTH") = scanner::max_depth;
    module.attr("NO_TIME") = scanner::no_time;
    module.def("scan", &scan,
               "The pieces as int64 (begin, end, flags), the bytes used, and why it stopped.");
    module.def("nanoseconds", &nanoseconds, "As int64, microseconds that NUL bytes separate.");
}
