// optix._native.recorder: the session, and recording that is not a probe. Paths are bytes.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include "itt_out.h"
#include "recorder/recorder.h"
#include "session/session.h"

namespace nb = nanobind;
using namespace xsigma::detail;

namespace {

using text_map = std::map<std::string, std::string>;

std::string_view view(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
nb::bytes as_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

template <typename Work>
nb::tuple session_call(const nb::bytes& path, Work work) {
    const std::string text(view(path));
    session_result result;
    {
        const nb::gil_scoped_release released;
        result = work(text);
    }
    constexpr const char* outcomes[] = {"done", "refused", "unwritable"};
    return nb::make_tuple(outcomes[static_cast<int>(result.what)], as_bytes(result.message),
                          as_bytes(result.path), result.run);
}

}  // namespace

NB_MODULE(recorder, m) {
    const auto without_gil = nb::call_guard<nb::gil_scoped_release>();
    m.def("resolve",
          [](const nb::bytes& path) { return as_bytes(resolve_path(std::string(view(path)))); });
    m.def("step_aside",
          [](const nb::bytes& path) { return as_bytes(step_aside(std::string(view(path)))); });
    m.def("prepare", [](const nb::bytes& path) { return session_call(path, prepare_run); });
    m.def("start", [](const nb::bytes& path, const text_map& options) {
        return session_call(path, [&](const std::string& text) {
            return start_session(text, {options.begin(), options.end()});
        });
    });
    m.def("check", [](const text_map& options) {
        return as_bytes(check_session({options.begin(), options.end()}).message());
    });
    m.def("stop", stop_session, without_gil);
    m.def(
        "join",
        [](const text_map& extra) { return join_inherited_run({extra.begin(), extra.end()}); },
        without_gil);
    m.def("inherit", inherit_from_environment, without_gil);
    m.def("capture_path", [] { return as_bytes(capture_path()); });

    m.def("note", [](const std::string& key, const nb::bytes& value) { note(key, view(value)); });
    m.def("warn", [](const nb::str& message) {
        warn(view(nb::borrow<nb::bytes>(message.attr("encode")("utf-8", "backslashreplace"))));
    });
    m.def("count_lost", count_lost);
    m.def("now_ns", now_ns);

    m.def("itt_built", itt::built);
    m.def("itt_attached", itt::attached);
    m.def("itt_begin", [](const nb::bytes& name) { itt::begin(view(name), intern({view(name)})); });
    m.def("itt_end", itt::end);
    m.def("itt_mark", [](const nb::bytes& name) { itt::mark(view(name), intern({view(name)})); });
    m.def("itt_pause", itt::pause);
    m.def("itt_resume", itt::resume);
}
