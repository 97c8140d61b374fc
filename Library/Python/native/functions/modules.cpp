// A span for each call of a torch.nn.Module, named after its class, with the shapes of its inputs.
// Around it lies one named after the module's path in the model.
//
// Every call passes through one Python function, and we change only how that function object is
// entered. A hook or a wrapper would be traced by torch.compile and torch.fx, change the paths that
// modules take when they have hooks, and show in tracebacks.
#include "functions.h"

#include <charconv>
#include <new>
#include <string>
#include <vector>

#include "platform/platform.h"

namespace optix {
namespace {

// Of lists and tuples of tensors.
constexpr int max_depth = 3;
constexpr Py_ssize_t max_items = 32;

// Of the search for a module among those that the running ones hold.
constexpr int max_path_depth = 4;
constexpr int max_searched = 512;

PyObject* children_key = nullptr;
PyFunctionObject* watched = nullptr;
vectorcallfunc enter_function = nullptr;
PyTypeObject* tensor_type = nullptr;

// A Python exception is set, which is the program's.
struct interrupted {};

void set_entry(PyFunctionObject* function, vectorcallfunc entry) noexcept {
#if PY_VERSION_HEX >= 0x030C0000
    PyFunction_SetVectorcall(function, entry);
#else
    function->vectorcall = entry;
#endif
}

void close_list(std::string& json) {
    if (json.back() == ',') json.pop_back();
    json += ']';
}

void append_sizes(std::string& json, PyObject* tensor) {
    const owned sizes(probe->tensor_shape(*probe->state, tensor));
    if (!sizes && PyErr_Occurred() != nullptr) throw interrupted();
    if (!sizes || !PyTuple_Check(sizes.get())) {
        json += "null";
        return;
    }
    json += '[';
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(sizes.get()); ++i) {
        PyObject* size = PyTuple_GET_ITEM(sizes.get(), i);
        // Asking a symbolic size for its value would fix it in the compiled graph.
        if (PyLong_CheckExact(size)) {
            char digits[24];
            json.append(digits,
                        std::to_chars(digits, std::end(digits), PyLong_AsLongLong(size)).ptr);
        } else {
            json += "null";
        }
        json += ',';
    }
    close_list(json);
}

// A new reference, or null past the end, which another thread may move.
PyObject* item_of(PyObject* sequence, Py_ssize_t index) noexcept {
    const object_lock lock(sequence);
    if (index >= PySequence_Fast_GET_SIZE(sequence)) return nullptr;
    return Py_NewRef(PySequence_Fast_GET_ITEM(sequence, index));
}

// As in torch.profiler, what holds no tensor is []. Returns whether it held one.
bool append_shape(std::string& json, PyObject* value, int depth) {
    if (PyObject_TypeCheck(value, tensor_type) != 0) {
        append_sizes(json, value);
        return true;
    }
    const std::size_t start = json.size();
    bool found = false;
    json += '[';
    if (depth < max_depth && (PyTuple_Check(value) || PyList_Check(value))) {
        for (Py_ssize_t i = 0; i < max_items; ++i) {
            const owned item(item_of(value, i));
            if (!item) break;
            found |= append_shape(json, item.get(), depth + 1);
            json += ',';
        }
    }
    if (!found) json.resize(start + 1);
    close_list(json);
    return found;
}

struct running_module {
    PyObject* module;  // its call keeps it alive
    std::string path;
};

// Outermost first. Not on the C stack, which a greenlet may swap out in the middle of a call.
using running_modules = std::vector<running_module>;

// The dict of a module's children by name, or null. No code of the module's class runs.
owned children_of(PyObject* module) {
    const owned attributes(PyObject_GenericGetDict(module, nullptr));
    PyObject* children = attributes ? PyDict_GetItem(attributes.get(), children_key) : nullptr;
    if (!attributes) PyErr_Clear();
    return owned(children != nullptr && PyDict_Check(children) ? Py_NewRef(children) : nullptr);
}

// Puts the path from `holder` to `module` in front of `path`, if it has exactly `depth` parts.
bool find_below(PyObject* holder, PyObject* module, int depth, int& budget, std::string& path) {
    if (--budget < 0) return false;
    const owned children = children_of(holder);
    PyObject *key = nullptr, *child = nullptr;
    for (Py_ssize_t at = 0; children && PyDict_Next(children.get(), &at, &key, &child) != 0;) {
        if (child == Py_None || (depth == 1 && child != module) || !PyUnicode_Check(key)) continue;
        const owned name(Py_NewRef(key)), held(Py_NewRef(child));
        if (depth == 1 || find_below(child, module, depth - 1, budget, path)) {
            std::string keep;
            path.insert(0, probe->text_of(key, keep)).insert(0, 1, '.');
            return true;
        }
    }
    return false;
}

// As in "GPT.layers.3.attention", from the nearest running module that holds it; else empty.
// Looking each time costs little, and stays right when the model is changed.
std::string path_of(PyObject* module, const running_modules& running) {
    std::string path;
    int budget = max_searched;
    for (std::size_t outer = running.size(); outer-- > 0;) {
        for (int depth = 1; depth <= max_path_depth; ++depth) {
            if (outer < running.size() &&
                find_below(running[outer].module, module, depth, budget, path)) {
                return outer < running.size() ? running[outer].path + path : "";
            }
        }
    }
    return path;
}

struct module_spans {
    core::token by_path = 0;
    core::token by_class = 0;
};

void begin_module(module_spans& spans, running_modules& running, PyObject* const* args,
                  Py_ssize_t count, PyObject* keys) {
    std::string positional = "[";
    for (Py_ssize_t i = 1; i < count; ++i) {
        append_shape(positional, args[i], 0);
        positional += ',';
    }
    close_list(positional);

    std::string named;
    for (Py_ssize_t i = 0; keys != nullptr && i < PyTuple_GET_SIZE(keys); ++i) {
        PyObject* key = PyTuple_GET_ITEM(keys, i);
        std::string shape;
        // An identifier needs no escaping.
        if (append_shape(shape, args[count + i], 0) && PyUnicode_IsIdentifier(key) == 1) {
            std::string keep;
            const std::string_view text = probe->text_of(key, keep);
            named.append(named.empty() ? "{\"" : ",\"").append(text).append("\":").append(shape);
        }
    }
    if (!named.empty()) named += '}';

    core::argument shapes[] = {{"Input Dims", positional}, {"Keyword Dims", named}};
    shapes[0].type = shapes[1].type = core::value_type::json;
    if (const auto context = context_of(PyThreadState_Get()); !core::in_context(context))
        core::enter_task(probe->find_task(*probe->state).task(), context);
    const char* type = Py_TYPE(args[0])->tp_name;
    std::string path = path_of(args[0], running);
    const bool is_root = path.empty();
    running.push_back({args[0], is_root ? type : std::move(path)});
    if (!is_root) spans.by_path = core::begin_span({running.back().path, "nn_module_path"}, {});
    spans.by_class = core::begin_span({type, "nn_module"}, {shapes, named.empty() ? 1U : 2U});
}

PyObject* call_module(PyObject* function, PyObject* const* args, std::size_t flags,
                      PyObject* keys) {
    module_spans spans;
    auto* const running = core::platform::per_thread<running_modules>();
    if (running == nullptr) return enter_function(function, args, flags, keys);
    const std::size_t depth = running->size();
    if (watched != nullptr && core::active() && PyVectorcall_NARGS(flags) != 0) {
        try {
            begin_module(spans, *running, args, PyVectorcall_NARGS(flags), keys);
        } catch (const interrupted&) {
            return nullptr;
        } catch (const std::bad_alloc&) {
            core::count_lost(1);
        }
    }
    PyObject* result = enter_function(function, args, flags, keys);
    if (spans.by_class != 0) core::end_span(spans.by_class);
    if (spans.by_path != 0) core::end_span(spans.by_path);
    while (running->size() > depth) running->pop_back();
    return result;
}

}  // namespace

PyObject* watch_modules(PyObject* module, PyObject* args) {
    PyObject *function = nullptr, *tensor = nullptr;
    if (PyArg_ParseTuple(args, "O!O!", &PyFunction_Type, &function, &PyType_Type, &tensor) == 0) {
        return nullptr;
    }
    if (children_key == nullptr) children_key = PyUnicode_InternFromString("_modules");
    if (children_key == nullptr) return nullptr;
    Py_DECREF(unwatch_modules(module, nullptr));
    // It outlasts the recording, for a thread that is still reading a shape.
    Py_XSETREF(tensor_type, reinterpret_cast<PyTypeObject*>(Py_NewRef(tensor)));
    watched = reinterpret_cast<PyFunctionObject*>(Py_NewRef(function));
    enter_function = watched->vectorcall;
    set_entry(watched, call_module);
    Py_RETURN_NONE;
}

PyObject* unwatch_modules(PyObject* /*module*/, PyObject* /*unused*/) {
    if (watched != nullptr) set_entry(watched, enter_function);
    Py_CLEAR(watched);
    Py_RETURN_NONE;
}

}  // namespace optix
