// optix._native.live: Python's collections, its memory, and alerts.
#include <nanobind/nanobind.h>

#include "live/alerts.h"
#include "os/memory.h"
#include "os/os_events.h"
#include "platform/platform.h"

namespace nb = nanobind;
using namespace xsigma::detail;

namespace {

std::string as_string(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

void on_collection(const nb::str& phase, const nb::dict& info) {
    if (PyUnicode_CompareWithASCIIString(phase.ptr(), "start") == 0) return os::begin_collection();
    os::end_collection(nb::cast<std::int64_t>(info["generation"]));
}

// tracemalloc's own functions, kept for good: C has no other way to its totals.
PyObject* get_traced_memory = nullptr;
PyObject* reset_peak = nullptr;
os::memory_gauge python_memory;

void read_python_memory() noexcept {
    // A span in C++ may be on any thread, and in the midst of anything.
    const PyThreadState* running = _PyThreadState_UncheckedGet();
    if (running == nullptr || running != PyGILState_GetThisThreadState()) return;
    const nb::error_scope keeps_the_pending_error;
    const bool collects = PyGC_Disable() != 0;  // a collection would run the program's code
    long long held = 0, peak = 0;
    if (PyObject* totals = PyObject_CallNoArgs(get_traced_memory)) {
        held = PyLong_AsLongLong(PyTuple_GET_ITEM(totals, 0));
        peak = PyLong_AsLongLong(PyTuple_GET_ITEM(totals, 1));
        Py_DECREF(totals);
        Py_XDECREF(PyObject_CallNoArgs(reset_peak));
    }
    if (collects) PyGC_Enable();
    if (peak > 0) python_memory.record("Python and NumPy", held, peak);
}

void watch_memory(bool on) {
    if (reset_peak == nullptr) {
        const nb::object module = nb::module_::import_("_tracemalloc");
        get_traced_memory = nb::getattr(module, "get_traced_memory").release().ptr();
        reset_peak = nb::getattr(module, "reset_peak").release().ptr();
    }
    os::set_memory_reader(on ? read_python_memory : nullptr);
}

nb::object next_alert() {
    std::optional<live::alert> next;
    {
        const nb::gil_scoped_release released;
        next = live::next_alert();
    }
    if (!next) return nb::none();
    return nb::make_tuple(next->rule, next->tid, next->start_ns, next->duration_ns, next->open,
                          next->cause, nb::bytes(next->saved.data(), next->saved.size()));
}

}  // namespace

NB_MODULE(live, m) {
    m.def("name_this_thread", platform::name_this_thread);

    m.def("watch_python", os::watch_python);
    m.def("on_collection", on_collection);

    m.def("watch_memory", watch_memory);
    m.def("read_memory", read_python_memory);

    m.def("add_alert", [](const nb::bytes& name, std::int64_t limit_ns, const nb::bytes& folder,
                          std::int64_t around_ns) {
        return live::add_alert({as_string(name), limit_ns, as_string(folder), around_ns, false});
    });
    m.def("remove_alert", live::remove_alert);
    m.def("flush_alerts", live::flush_alerts, nb::call_guard<nb::gil_scoped_release>());
    m.def("next_alert", next_alert);
    m.def("end_alerts", live::end_alerts);
}
