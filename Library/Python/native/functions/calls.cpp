// Each thread keeps a copy of its Python stack, with the span that each frame has open.
//
// A generator has a span for each stretch that it runs, inside its consumer's. A coroutine in an
// asyncio task has one from its start to its end, so that a span around an await lies inside it.
#include "functions.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <new>
#include <unordered_map>
#include <utility>
#include <vector>

#include "platform/platform.h"

namespace optix {
namespace {

constexpr int awaits = CO_COROUTINE | CO_ITERABLE_COROUTINE | CO_ASYNC_GENERATOR;
constexpr std::string_view function_category = "python_function";

struct call {
    const PyCodeObject* code;
    core::token begin;
    bool hides;
};

struct thread_calls {
    std::uint32_t recording = 0;
    std::vector<call> stack;
    core::context_id context = 0;
    running_in place;
    // The stacks of the greenlets that the thread has switched away from.
    std::unordered_map<std::uint64_t, std::vector<call>> parked;
    // A new thread makes some calls before `threading` knows its name.
    int tries_at_name = 0;

    bool hides() const noexcept { return !stack.empty() && stack.back().hides; }
};

// The coroutines that are in an await. Never destroyed: threads may still run as the process exits.
struct waiting_calls {
    std::unordered_map<const PyFrameObject*, call> by_frame;
    std::mutex mutex;

    auto lock() {
        return has_gil ? std::unique_lock<std::mutex>() : std::unique_lock<std::mutex>(mutex);
    }
};
waiting_calls& waiting = *new waiting_calls;

#if defined(__GLIBC__)
__attribute__((tls_model("initial-exec")))
#endif
thread_local thread_calls* this_thread = nullptr;

thread_calls* current() noexcept {
    thread_calls* calls = this_thread;
    return calls != nullptr && calls->recording == recording.load(std::memory_order_relaxed)
               ? calls
               : nullptr;
}

// Another library's destructor may call Python after the thread's calls have been deleted.
thread_calls& make_current() {
    if (this_thread == nullptr) {
        this_thread = new thread_calls;
        const auto destroy = [](void* calls) {
            this_thread = nullptr;
            delete static_cast<thread_calls*>(calls);
        };
        core::platform::at_thread_exit(destroy, this_thread);
    }
    thread_calls& calls = *this_thread;
    calls = {};
    calls.recording = recording;
    calls.tries_at_name = 64;
    return calls;
}

// Running out of memory in our own code costs a span. Any other exception came from one of the
// program's signal handlers.
outcome give_up() noexcept {
    if (PyErr_Occurred() != nullptr && PyErr_ExceptionMatches(PyExc_MemoryError) == 0)
        return outcome::failed;
    PyErr_Clear();
    core::count_lost(1);
    return outcome::followed;
}

OPTIX_NOINLINE void switch_task(thread_calls& calls, core::context_id context) noexcept {
    calls.context = context;
    const std::uint64_t left = std::exchange(calls.place, probe->find_task(*probe->state)).greenlet;
    if (left == calls.place.greenlet) return;
    try {
        if (!calls.stack.empty()) calls.parked[left].swap(calls.stack);
    } catch (const std::bad_alloc&) {
        core::count_lost(calls.stack.size());
    }
    calls.stack.clear();
    if (auto resumed = calls.parked.extract(calls.place.greenlet))
        calls.stack.swap(resumed.mapped());
}

inline void follow_task(thread_calls& calls) noexcept {
    const core::context_id context = context_of(PyThreadState_Get());
    if (context != calls.context) switch_task(calls, context);
}

core::token begin_call(const thread_calls& calls, verdict& what) noexcept {
    core::name_id number = what.number.load(std::memory_order_relaxed);
    if (const core::token begun = core::try_begin(number, calls.context)) return begun;
    core::enter_task(calls.place.task(), calls.context);
    const core::token begun = core::begin_span({what.name, function_category}, {}, number);
    what.number.store(number, std::memory_order_relaxed);
    return begun;
}

core::token take_waiting(const PyCodeObject* code) noexcept {
    const PyFrameObject* frame = PyEval_GetFrame();
    const auto lock = waiting.lock();
    auto node = waiting.by_frame.extract(frame);
    return node && node.mapped().code == code ? node.mapped().begin : 0;
}

void end_down_to(thread_calls& calls, std::size_t depth) noexcept {
    for (; calls.stack.size() > depth; calls.stack.pop_back()) {
        if (calls.stack.back().begin != 0) core::end_span(calls.stack.back().begin);
    }
}

// `code` is not on top: it has no entry, or the ends of those above it were never reported.
OPTIX_NOINLINE outcome finish_out_of_turn(thread_calls& calls, PyCodeObject* code) noexcept {
    const verdict* what = known_verdict(code);
    if (what != nullptr && what->how == treatment::skipped) return outcome::unwanted;
    const auto found = std::find_if(calls.stack.rbegin(), calls.stack.rend(),
                                    [&](const call& entry) { return entry.code == code; });
    if (found != calls.stack.rend()) {
        end_down_to(calls, static_cast<std::size_t>(calls.stack.rend() - found) - 1);
    }
    return outcome::followed;
}

// An asynchronous generator suspends both to wait and to yield, and only wraps what it yields.
bool is_item(PyObject* value) noexcept {
    return std::strcmp(Py_TYPE(value)->tp_name, "async_generator_wrapped_value") == 0;
}

// Keeps the entries that still match the real stack, ends the rest, and adds the frames that began
// unseen. Those get no span, but may hide what they call.
bool mirror_stack(thread_calls& calls, PyFrameObject* innermost, bool entering) {
    const collector_paused paused;
    std::vector<PyFrameObject*> frames;  // kept alive by running
    for (PyFrameObject* frame = innermost; frame != nullptr;) {
        if (frame != innermost || !entering) frames.push_back(frame);
        frame = PyFrame_GetBack(frame);
        Py_XDECREF(frame);
    }
    std::size_t depth = 0;
    for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
        PyCodeObject* code = PyFrame_GetCode(*frame);
        Py_DECREF(code);
        if (depth < calls.stack.size() && calls.stack[depth].code == code) {
            ++depth;
            continue;
        }
        const verdict* what = find_verdict(code, *frame);
        if (what == nullptr) return false;
        if (what->how == treatment::skipped) continue;
        end_down_to(calls, depth++);
        calls.stack.push_back({code, 0, calls.hides() || what->how == treatment::hidden});
    }
    end_down_to(calls, depth);
    return true;
}

}  // namespace

void forget_calls() noexcept {
    const auto lock = waiting.lock();
    waiting.by_frame.clear();
}

outcome catch_up(bool entering) noexcept {
    PyFrameObject* frame = PyEval_GetFrame();
    try {
        thread_calls* calls = current();
        if (calls == nullptr) calls = &make_current();
        follow_task(*calls);
        if (frame != nullptr && mirror_stack(*calls, frame, entering)) return outcome::followed;
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): counted below
    }
    return give_up();
}

OPTIX_NOINLINE static outcome entered_slow(PyCodeObject* code) noexcept {
    thread_calls* calls = current();
    if (calls == nullptr) {
        const outcome result = catch_up(true);
        if (result == outcome::failed || (calls = current()) == nullptr) return result;
    }
    if (calls->tries_at_name != 0)
        calls->tries_at_name = probe->name_thread(*probe->state) ? 0 : calls->tries_at_name - 1;
    follow_task(*calls);
    verdict* what = known_verdict(code);
    const bool hidden = calls->hides();
    if (what == nullptr && !hidden && (what = find_verdict(code, PyEval_GetFrame())) == nullptr)
        return give_up();
    if (what != nullptr && what->how == treatment::skipped) return outcome::unwanted;

    const bool hides = hidden || what->how == treatment::hidden;
    try {
        calls->stack.push_back({code, 0, hides});
    } catch (const std::bad_alloc&) {
        return give_up();
    }
    if (hides) return outcome::followed;

    core::token& begin = calls->stack.back().begin;
    if ((code->co_flags & awaits) != 0 && (begin = take_waiting(code)) != 0) {
        core::enter_task(calls->place.task(), calls->context);
    } else if (core::active()) {
        begin = begin_call(*calls, *what);
    }
    return outcome::followed;
}

// The fast path is for a plain function that is recorded, in the task of the call before.
outcome entered(PyCodeObject* code) noexcept {
    thread_calls* calls = current();
    verdict* what = known_verdict(code);
    if (calls == nullptr || what == nullptr || what->how != treatment::recorded ||
        (code->co_flags & awaits) != 0 || calls->tries_at_name != 0 || calls->hides() ||
        calls->stack.size() == calls->stack.capacity() ||
        context_of(PyThreadState_Get()) != calls->context) {
        return entered_slow(code);
    }
    const core::token begun =
        core::try_begin(what->number.load(std::memory_order_relaxed), calls->context);
    if (begun == 0) return entered_slow(code);
    call& top = calls->stack.emplace_back();
    top.code = code;
    top.begin = begun;
    return outcome::followed;
}

outcome finished(PyCodeObject* code) noexcept {
    thread_calls* calls = current();
    if (calls == nullptr) return outcome::followed;
    // Only a switch of greenlets changes the stack, and only a thread that has made one has any.
    if (calls->place.greenlet != 0 || !calls->parked.empty()) follow_task(*calls);
    if (calls->stack.empty() || calls->stack.back().code != code) {
        return finish_out_of_turn(*calls, code);
    }
    if (calls->stack.back().begin != 0) core::end_span(calls->stack.back().begin);
    calls->stack.pop_back();
    return outcome::followed;
}

outcome suspended(PyCodeObject* code, PyObject* value) noexcept {
    thread_calls* calls = (code->co_flags & awaits) != 0 ? current() : nullptr;
    if (calls != nullptr && calls->place.async_task != 0 && !calls->stack.empty() &&
        !is_item(value)) {
        call& top = calls->stack.back();
        if (top.code == code && top.begin != 0) {
            try {
                const PyFrameObject* frame = PyEval_GetFrame();
                const auto lock = waiting.lock();
                waiting.by_frame[frame] = top;
                top.begin = 0;
            } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): its span ends here
            }
        }
    }
    return finished(code);
}

}  // namespace optix
