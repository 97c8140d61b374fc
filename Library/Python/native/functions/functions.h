// optix._native.functions: a span for each Python call, and for each call of a torch module. Like
// the probes it uses CPython's own API, and relies on the GIL.
#pragma once

#include "probe/probe.h"

namespace optix {

// calls.cpp: what the interpreter's events do to a thread's stack of spans.

// The values are those that optix._record.functions gives.
enum class treatment : std::uint8_t {
    unknown,
    recorded,
    skipped,  // no span, but what it calls may have one
    hidden,   // no span for it or for anything that it calls
};

enum class outcome : std::uint8_t {
    followed,
    unwanted,  // this code's events are of no use during this recording
    failed,    // an exception is set, which is the program's: a KeyboardInterrupt, say
};

// `questions` has the methods describe(frame), task() and thread_name(frame).
bool start_following(PyObject* questions) noexcept;
void stop_following() noexcept;

// The frame of `code` is the running one. It was started, resumed or thrown into.
outcome entered(PyCodeObject* code) noexcept;
// It returned or raised.
outcome finished(PyCodeObject* code) noexcept;
// It yielded `value`, or is waiting in an await.
outcome suspended(PyCodeObject* code, PyObject* value) noexcept;
// Brings this thread's stack up to date after events were missed. `entering` says that the running
// frame is about to be given to entered().
outcome catch_up(bool entering) noexcept;

// monitoring.cpp from Python 3.12, and profile_hook.cpp before it.
bool attach_to_interpreter() noexcept;
bool detach_from_interpreter() noexcept;

// modules.cpp
PyObject* watch_modules(PyObject* module, PyObject* args);
PyObject* unwatch_modules(PyObject* module, PyObject* unused);

}  // namespace optix
