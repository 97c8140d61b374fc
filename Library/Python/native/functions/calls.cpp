// Each thread keeps a copy of its Python stack, with the span that each frame has open.
//
// A generator has a span for each stretch that it runs, inside its consumer's. A coroutine in an
// asyncio task has one from its start to its end, so that a span around an await lies inside it.
#include <algorithm>
#include <cstring>
#include <new>
#include <unordered_map>
#include <utility>
#include <vector>

#include "functions.h"

#if PY_VERSION_HEX < 0x030C0000
#define PyUnstable_Code_GetExtra _PyCode_GetExtra
#define PyUnstable_Code_SetExtra _PyCode_SetExtra
#define PyUnstable_Eval_RequestCodeExtraIndex _PyEval_RequestCodeExtraIndex
#endif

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
    const void* context = this;  // no task's, so that the first span looks for its task
    std::uint64_t task = 0;

    bool hides() const noexcept { return !stack.empty() && stack.back().hides; }
};

PyObject* questions = nullptr;  // null between recordings
std::uint32_t recording = 0;
Py_ssize_t extra_index = -1;
std::unordered_map<const PyFrameObject*, call> waiting;  // the coroutines that are in an await

// A plain pointer is reached without the check that a thread_local with a destructor needs.
thread_local thread_calls* this_thread = nullptr;

thread_calls* current() noexcept {
    thread_calls* calls = this_thread;
    return calls != nullptr && calls->recording == recording ? calls : nullptr;
}

// Another library's thread-local destructor may call Python after ours has run.
thread_calls& make_current() {
    struct cleanup {
        ~cleanup() { delete std::exchange(this_thread, nullptr); }
    };
    static thread_local const cleanup at_thread_exit;
    if (this_thread == nullptr) this_thread = new thread_calls;
    thread_calls& calls = *this_thread;
    calls.recording = recording;
    calls.stack.clear();
    calls.context = &calls;
    return calls;
}

// What is known of a code object. It is kept in the object's own spare pointer, and goes with it.
struct verdict {
    treatment how;
    std::uint32_t name;
};

verdict known_verdict(PyCodeObject* code) noexcept {
    void* extra = nullptr;
    PyUnstable_Code_GetExtra(reinterpret_cast<PyObject*>(code), extra_index, &extra);
    const std::uint64_t bits = reinterpret_cast<std::uintptr_t>(extra);
    if (bits >> 32 != recording) return {treatment::unknown, 0};
    return {static_cast<treatment>(bits & 3), static_cast<std::uint32_t>(bits) >> 2};
}

// While torch.compile is at work it takes every Python frame that starts for the program's own, and
// would try to compile ours. This switches that off for the thread, as torch.compiler.disable does.
class compiler_off {
public:
    compiler_off() noexcept {
        if (_PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get()) ==
            _PyEval_EvalFrameDefault) {
            return;
        }
        module_ = PyDict_GetItemString(PyImport_GetModuleDict(), "torch._C._dynamo.eval_frame");
        if (module_ != nullptr) before_.reset(set(Py_None));
    }

    ~compiler_off() {
        if (!before_) return;
        PyObject *type = nullptr, *value = nullptr, *traceback = nullptr;
        PyErr_Fetch(&type, &value, &traceback);
        Py_XDECREF(set(before_.get()));
        PyErr_Restore(type, value, traceback);
    }

private:
    PyObject* set(PyObject* callback) noexcept {
        PyObject* previous = PyObject_CallMethod(module_, "set_eval_frame", "(O)", callback);
        PyErr_Clear();
        return previous;
    }

    PyObject* module_ = nullptr;
    owned before_;
};

// Python code runs in here, so the recording may have stopped by the time that it returns. The
// result is null with no exception if it had stopped before.
PyObject* ask(const char* method, PyFrameObject* frame) noexcept {
    if (questions == nullptr) return nullptr;
    const owned asked(Py_NewRef(questions));
    const compiler_off uncompiled;
    return PyObject_CallMethod(asked.get(), method, frame != nullptr ? "O" : nullptr, frame);
}

// Unknown, perhaps with an exception set, if there was no answer.
verdict find_verdict(PyCodeObject* code, PyFrameObject* frame) noexcept {
    const std::uint32_t asked_in = recording;
    const owned answer(frame != nullptr ? ask("describe", frame) : nullptr);
    int how = 0;
    const char* text = nullptr;
    Py_ssize_t size = 0;
    if (!answer || asked_in != recording ||
        PyArg_ParseTuple(answer.get(), "iy#", &how, &text, &size) == 0) {
        return {treatment::unknown, 0};
    }
    verdict found{static_cast<treatment>(how), 0};
    if (found.how == treatment::recorded) {
        found.name = core::intern({{text, static_cast<std::size_t>(size)}, function_category});
    }
    const std::uint64_t bits =
        std::uint64_t{recording} << 32 | found.name << 2 | static_cast<std::uint32_t>(how);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it is never followed
    void* extra = reinterpret_cast<void*>(static_cast<std::uintptr_t>(bits));
    if (PyUnstable_Code_SetExtra(reinterpret_cast<PyObject*>(code), extra_index, extra) != 0) {
        PyErr_Clear();
    }
    return found;
}

// Running out of stack or memory in our own code costs a span. Any other exception came from one
// of the program's signal handlers.
outcome give_up() noexcept {
    if (PyErr_Occurred() != nullptr && PyErr_ExceptionMatches(PyExc_RecursionError) == 0 &&
        PyErr_ExceptionMatches(PyExc_MemoryError) == 0) {
        return outcome::failed;
    }
    PyErr_Clear();
    core::count_lost(1);
    return outcome::followed;
}

bool find_task_of(thread_calls& calls, const void* context) noexcept {
    calls.task = 0;
    if (context != nullptr) {
        const owned task(ask("task", nullptr));
        if (!task) return false;
        if (task.get() != Py_None) calls.task = reinterpret_cast<std::uintptr_t>(task.get());
    }
    calls.context = context;
    return true;
}

std::uint64_t known_task() noexcept { return this_thread->task; }

core::token take_waiting(const PyCodeObject* code) noexcept {
    auto node = waiting.extract(PyEval_GetFrame());
    return node && node.mapped().code == code ? node.mapped().begin : 0;
}

void end_down_to(thread_calls& calls, std::size_t depth) noexcept {
    for (; calls.stack.size() > depth; calls.stack.pop_back()) {
        if (calls.stack.back().begin != 0) core::end_span(calls.stack.back().begin);
    }
}

// `code` is not on top: it has no entry, or the ends of those above it were never reported.
outcome finish_out_of_turn(thread_calls& calls, PyCodeObject* code) noexcept {
    if (known_verdict(code).how == treatment::skipped) return outcome::unwanted;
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

bool name_this_thread(PyFrameObject* frame) noexcept {
    const owned name(ask("thread_name", frame));
    if (name && PyBytes_Check(name.get())) core::name_thread(PyBytes_AS_STRING(name.get()));
    return static_cast<bool>(name);
}

// Keeps the entries that still match the real stack, ends the rest, and adds the frames that began
// unseen. Those get no span, but may hide what they call.
bool mirror_stack(thread_calls& calls, PyFrameObject* innermost, bool entering) {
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
        verdict what = known_verdict(code);
        if (what.how == treatment::unknown) what = find_verdict(code, *frame);
        if (what.how == treatment::unknown) return false;
        if (what.how == treatment::skipped) continue;
        end_down_to(calls, depth++);
        calls.stack.push_back({code, 0, calls.hides() || what.how == treatment::hidden});
    }
    end_down_to(calls, depth);
    return true;
}

}  // namespace

bool start_following(PyObject* asked) noexcept {
    if (extra_index < 0) extra_index = PyUnstable_Eval_RequestCodeExtraIndex(nullptr);
    if (extra_index < 0) {
        PyErr_SetString(PyExc_RuntimeError, "other tools use all the spare room in code objects");
        return false;
    }
    Py_XSETREF(questions, Py_NewRef(asked));
    ++recording;
    return true;
}

void stop_following() noexcept {
    ++recording;
    waiting.clear();
    Py_CLEAR(questions);
}

outcome catch_up(bool entering) noexcept {
    PyFrameObject* frame = PyEval_GetFrame();
    try {
        thread_calls* calls = current();
        const bool is_new = calls == nullptr;
        if (is_new) calls = &make_current();
        if (frame != nullptr && (!is_new || name_this_thread(frame)) &&
            mirror_stack(*calls, frame, entering)) {
            return outcome::followed;
        }
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): counted below
    }
    return give_up();
}

outcome entered(PyCodeObject* code) noexcept {
    thread_calls* calls = current();
    if (calls == nullptr) {
        const outcome result = catch_up(true);
        if (result == outcome::failed || (calls = current()) == nullptr) return result;
    }
    verdict what = known_verdict(code);
    const bool hidden = calls->hides();
    if (what.how == treatment::unknown && !hidden) {
        what = find_verdict(code, PyEval_GetFrame());
        if (what.how == treatment::unknown) return give_up();
    }
    if (what.how == treatment::skipped) return outcome::unwanted;

    const bool hides = hidden || what.how == treatment::hidden;
    const void* context = current_context();
    if (!hides && context != calls->context && !find_task_of(*calls, context)) return give_up();
    try {
        calls->stack.push_back({code, 0, hides});
    } catch (const std::bad_alloc&) {
        return give_up();
    }
    if (hides) return outcome::followed;

    core::token& begin = calls->stack.back().begin;
    if ((code->co_flags & awaits) != 0 && (begin = take_waiting(code)) != 0) {
        core::enter_task(context, known_task);
    } else if (what.name == 0) {
        core::count_lost(1);  // the table of names is full
    } else if (core::active()) {
        begin = core::begin_task_span(what.name, context, known_task);
    }
    return outcome::followed;
}

outcome finished(PyCodeObject* code) noexcept {
    thread_calls* calls = current();
    if (calls == nullptr) return outcome::followed;
    if (calls->stack.empty() || calls->stack.back().code != code) {
        return finish_out_of_turn(*calls, code);
    }
    if (calls->stack.back().begin != 0) core::end_span(calls->stack.back().begin);
    calls->stack.pop_back();
    return outcome::followed;
}

outcome suspended(PyCodeObject* code, PyObject* value) noexcept {
    thread_calls* calls = (code->co_flags & awaits) != 0 ? current() : nullptr;
    if (calls != nullptr && calls->task != 0 && !calls->stack.empty() && !is_item(value)) {
        call& top = calls->stack.back();
        if (top.code == code && top.begin != 0) {
            try {
                waiting[PyEval_GetFrame()] = top;
                top.begin = 0;
            } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): its span ends here
            }
        }
    }
    return finished(code);
}

}  // namespace optix
