// ITT's calls, and the function through which a copy of ITT asks for them.
#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "collector.h"
#include "platform/platform.h"

namespace xsigma::detail::collector {
namespace {

// What optix._record.torch_ops gives xsigma_itt_collect().
enum choice : int { tasks = 1, operators = 2 };

// A program with no Python has only its environment to say what to record.
int inherited_choice() noexcept {
    const std::string_view settings = text_of(std::getenv("XSIGMA_SETTINGS"));
    const std::size_t start = settings.find("activities=");
    if (start == std::string_view::npos) return tasks | operators;
    const std::string_view line = settings.substr(start, settings.find('\n', start) - start);
    return line.find("operators") != std::string_view::npos ? tasks | operators : tasks;
}

std::atomic<int> chosen{inherited_choice()};
std::atomic<bool> paused{false};
std::atomic<bool> any_event{false};

using domain_ptr = const __itt_domain*;
using string_ptr = __itt_string_handle*;
using clock_ptr = __itt_clock_domain*;
using ticks = unsigned long long;

// A copy of ITT may free its own handles, so the text that we keep is ours.
std::string_view kept(std::string_view text) noexcept { return text_of(make_string(text)); }

std::string_view function_name(void* function) noexcept {
#if !defined(_WIN32)
    if (Dl_info info{}; dladdr(function, &info) != 0 && info.dli_saddr == function) {
        return kept(text_of(info.dli_sname));
    }
#endif
    char text[32];
    std::snprintf(text, sizeof text, "%p", function);
    return kept(text);
}

std::string_view frame_name(domain_ptr domain) noexcept {
    char text[256];
    std::snprintf(text, sizeof text, "%.240s frame", text_of(domain).data());
    return kept(text);
}

__itt_domain* domain_create(const char* name) noexcept {
    return name != nullptr ? make_domain(name) : nullptr;
}

string_ptr string_handle_create(const char* text) noexcept {
    return text != nullptr ? make_string(text) : nullptr;
}

void task_begin_ex(domain_ptr domain, clock_ptr clock, ticks time, __itt_id, __itt_id,
                   string_ptr name) noexcept {
    push_task(kept(text_of(domain)), kept(text_of(name)), moment_of(clock, time));
}

void task_begin(domain_ptr domain, __itt_id id, __itt_id parent, string_ptr name) noexcept {
    task_begin_ex(domain, nullptr, 0, id, parent, name);
}

void task_begin_fn_ex(domain_ptr domain, clock_ptr clock, ticks time, __itt_id, __itt_id,
                      void* function) noexcept {
    push_task(kept(text_of(domain)), function_name(function), moment_of(clock, time));
}

void task_begin_fn(domain_ptr domain, __itt_id id, __itt_id parent, void* function) noexcept {
    task_begin_fn_ex(domain, nullptr, 0, id, parent, function);
}

void task_end_ex(domain_ptr domain, clock_ptr clock, ticks time) noexcept {
    pop_task(text_of(domain), moment_of(clock, time));
}

void task_end(domain_ptr domain) noexcept { pop_task(text_of(domain), right_now); }

void task_begin_overlapped_ex(domain_ptr domain, clock_ptr clock, ticks time, __itt_id id, __itt_id,
                              string_ptr name) noexcept {
    open_interval(interval::overlapped_task, kept(text_of(domain)), id, kept(text_of(name)),
                  moment_of(clock, time));
}

void task_begin_overlapped(domain_ptr domain, __itt_id id, __itt_id parent,
                           string_ptr name) noexcept {
    task_begin_overlapped_ex(domain, nullptr, 0, id, parent, name);
}

void task_end_overlapped_ex(domain_ptr domain, clock_ptr clock, ticks time, __itt_id id) noexcept {
    close_interval(interval::overlapped_task, text_of(domain), id, moment_of(clock, time));
}

void task_end_overlapped(domain_ptr domain, __itt_id id) noexcept {
    task_end_overlapped_ex(domain, nullptr, 0, id);
}

void region_begin(domain_ptr domain, __itt_id id, __itt_id, string_ptr name) noexcept {
    open_interval(interval::region, kept(text_of(domain)), id, kept(text_of(name)), right_now);
}

void region_end(domain_ptr domain, __itt_id id) noexcept {
    close_interval(interval::region, text_of(domain), id, right_now);
}

void frame_begin_v3(domain_ptr domain, __itt_id* id) noexcept {
    open_interval(interval::frame, kept(text_of(domain)), id != nullptr ? *id : __itt_id{},
                  frame_name(domain), right_now);
}

void frame_end_v3(domain_ptr domain, __itt_id* id) noexcept {
    close_interval(interval::frame, text_of(domain), id != nullptr ? *id : __itt_id{}, right_now);
}

__itt_timestamp get_timestamp() noexcept {
    return static_cast<__itt_timestamp>(platform::monotonic_ns());
}

void frame_submit_v3(domain_ptr domain, __itt_id*, __itt_timestamp begin,
                     __itt_timestamp end) noexcept {
    const auto at = [](__itt_timestamp time) {
        return time >> 62 != 0 ? right_now : static_cast<moment>(time);  // __itt_timestamp_none
    };
    add_interval(text_of(domain), frame_name(domain), at(begin), at(end));
}

void marker_ex(domain_ptr domain, clock_ptr clock, ticks time, __itt_id, string_ptr name,
               __itt_scope) noexcept {
    add_marker(text_of(domain), text_of(name), moment_of(clock, time));
}

void marker(domain_ptr domain, __itt_id, string_ptr name, __itt_scope) noexcept {
    add_marker(text_of(domain), text_of(name), right_now);
}

// The older "events" have no domain, are known by an int, and belong to a thread.
constexpr std::string_view event_domain = "ITT";
constexpr int max_events = 4096;
std::atomic<string_ptr> event_names[max_events];

__itt_event event_create(const char* name, int length) noexcept {
    if (name == nullptr || length < 0) return 0;
    string_ptr text = make_string({name, static_cast<std::size_t>(length)});
    for (int event = 1; event < max_events; ++event) {
        string_ptr found = nullptr;
        if (event_names[event].compare_exchange_strong(found, text) || found == text) return event;
    }
    return 0;
}

__itt_id event_id(__itt_event event) noexcept {
    return {static_cast<ticks>(event), static_cast<ticks>(platform::thread_id()), 0};
}

int event_start(__itt_event event) noexcept {
    if (event > 0 && event < max_events) {
        open_interval(interval::event, event_domain, event_id(event),
                      text_of(event_names[event].load()), right_now);
    }
    return 0;
}

int event_end(__itt_event event) noexcept {
    close_interval(interval::event, event_domain, event_id(event), right_now);
    return 0;
}

__itt_counter counter_create_typed(const char* name, const char* domain,
                                   __itt_metadata_type type) noexcept {
    if (name == nullptr) return nullptr;
    return reinterpret_cast<__itt_counter>(make_counter(name, text_of(domain), type));
}

__itt_counter counter_create(const char* name, const char* domain) noexcept {
    return counter_create_typed(name, domain, __itt_metadata_u64);
}

__itt_counter counter_create_v3(domain_ptr domain, const char* name,
                                __itt_metadata_type type) noexcept {
    return counter_create_typed(name, text_of(domain).data(), type);
}

template <int sign>
void counter_add(__itt_counter counter, unsigned long long change) noexcept {
    add_to_counter(state_of(counter), sign * static_cast<double>(change));
}

template <int sign>
void counter_step(__itt_counter counter) noexcept {
    counter_add<sign>(counter, 1);
}

template <int sign>
void named_counter_add(domain_ptr domain, string_ptr name, unsigned long long change) noexcept {
    add_to_counter(make_counter(text_of(name), text_of(domain), __itt_metadata_u64),
                   sign * static_cast<double>(change));
}

template <int sign>
void named_counter_step(domain_ptr domain, string_ptr name) noexcept {
    named_counter_add<sign>(domain, name, 1);
}

void counter_set_value(__itt_counter counter, void* value) noexcept {
    set_counter(state_of(counter), value, right_now);
}

void counter_set_value_ex(__itt_counter counter, clock_ptr clock, ticks time,
                          void* value) noexcept {
    set_counter(state_of(counter), value, moment_of(clock, time));
}

void thread_set_name(const char* name) noexcept {
    if (name != nullptr) name_thread(name);
}

template <bool pause>
void set_paused() noexcept {
    paused = pause;
}

#if defined(_WIN32)
const char* narrow(const wchar_t* text) noexcept {
    char buffer[4096];
    const int size =
        WideCharToMultiByte(CP_UTF8, 0, text, -1, buffer, sizeof buffer, nullptr, nullptr);
    return size > 0 ? kept(buffer).data() : nullptr;
}

template <auto function>
auto with_wide_name(const wchar_t* name) noexcept {
    return function(narrow(name));
}

__itt_counter wide_counter_create_typed(const wchar_t* name, const wchar_t* domain,
                                        __itt_metadata_type type) noexcept {
    return counter_create_typed(narrow(name), narrow(domain), type);
}

__itt_counter wide_counter_create(const wchar_t* name, const wchar_t* domain) noexcept {
    return wide_counter_create_typed(name, domain, __itt_metadata_u64);
}

// The copy frees these with its own C library, if at all; the usual one is shared.
void narrow_early_handles(__itt_global& copy) noexcept {
    const auto fill = [](const char*& text, const void* wide) {
        if (text == nullptr && wide != nullptr) {
            text = _strdup(text_of(narrow(static_cast<const wchar_t*>(wide))).data());
        }
    };
    for (auto* it = copy.domain_list; it != nullptr; it = it->next) fill(it->nameA, it->nameW);
    for (auto* it = copy.string_list; it != nullptr; it = it->next) fill(it->strA, it->strW);
    for (auto* it = copy.counter_list; it != nullptr; it = it->next) {
        fill(it->nameA, it->nameW);
        fill(it->domainA, it->domainW);
    }
}
#endif

struct entry_point {
    std::string_view name;
    void* function;

    template <typename Function>
    entry_point(std::string_view text, Function* pointer) noexcept
        : name(text), function(reinterpret_cast<void*>(pointer)) {}
};

void* find_entry_point(std::string_view name) noexcept {
    static const entry_point table[] = {
        {"domain_create", domain_create},
        {"string_handle_create", string_handle_create},
        {"task_begin", task_begin},
        {"task_begin_ex", task_begin_ex},
        {"task_begin_fn", task_begin_fn},
        {"task_begin_fn_ex", task_begin_fn_ex},
        {"task_end", task_end},
        {"task_end_ex", task_end_ex},
        {"task_begin_overlapped", task_begin_overlapped},
        {"task_begin_overlapped_ex", task_begin_overlapped_ex},
        {"task_end_overlapped", task_end_overlapped},
        {"task_end_overlapped_ex", task_end_overlapped_ex},
        {"region_begin", region_begin},
        {"region_end", region_end},
        {"frame_begin_v3", frame_begin_v3},
        {"frame_end_v3", frame_end_v3},
        {"frame_submit_v3", frame_submit_v3},
        {"get_timestamp", get_timestamp},
        {"marker", marker},
        {"marker_ex", marker_ex},
        {"event_create", event_create},
        {"event_start", event_start},
        {"event_end", event_end},
        {"counter_create", counter_create},
        {"counter_create_typed", counter_create_typed},
        {"counter_create_v3", counter_create_v3},
        {"counter_inc", &counter_step<1>},
        {"counter_dec", &counter_step<-1>},
        {"counter_inc_delta", &counter_add<1>},
        {"counter_dec_delta", &counter_add<-1>},
        {"counter_inc_v3", &named_counter_step<1>},
        {"counter_dec_v3", &named_counter_step<-1>},
        {"counter_inc_delta_v3", &named_counter_add<1>},
        {"counter_dec_delta_v3", &named_counter_add<-1>},
        {"counter_set_value", counter_set_value},
        {"counter_set_value_v3", counter_set_value},
        {"counter_set_value_ex", counter_set_value_ex},
        {"clock_domain_create", make_clock},
        {"clock_domain_reset", reset_clocks},
        {"thread_set_name", thread_set_name},
        {"pause", &set_paused<true>},
        {"detach", &set_paused<true>},
        {"resume", &set_paused<false>},
#if defined(_WIN32)
        {"counter_createA_v3", counter_create_v3},
        {"counter_createW", wide_counter_create},
        {"counter_create_typedW", wide_counter_create_typed},
        {"domain_createW", &with_wide_name<domain_create>},
        {"string_handle_createW", &with_wide_name<string_handle_create>},
        {"thread_set_nameW", &with_wide_name<thread_set_name>},
#endif
    };
    constexpr std::string_view prefix = "__itt_";
    if (name.substr(0, prefix.size()) != prefix) return nullptr;
    name.remove_prefix(prefix.size());
    if (!name.empty() && name.back() == 'A') name.remove_suffix(1);  // Windows' narrow forms
    const auto* found = std::find_if(std::begin(table), std::end(table),
                                     [&](const entry_point& entry) { return entry.name == name; });
    return found != std::end(table) ? found->function : nullptr;
}

}  // namespace

bool wanted(std::string_view domain) noexcept {
    const int needed = domain == torch_domain ? operators : tasks;
    if (!active() || (chosen.load(std::memory_order_relaxed) & needed) == 0 ||
        domain == own_domain) {
        return false;
    }
    if (!any_event.load(std::memory_order_relaxed)) any_event = true;
    return !paused.load(std::memory_order_relaxed);
}

// Says what to record from now on. Returns whether any event came since the last call.
XSIGMA_ITT_EXPORT bool xsigma_itt_collect(int choices) noexcept {
    chosen = choices;
    return any_event.exchange(false);
}

// Called once by each copy of ITT, before its first event.
XSIGMA_ITT_EXPORT void __itt_api_init(__itt_global* copy, __itt_group_id groups) noexcept {
    if (copy == nullptr) return;
#if defined(_WIN32)
    narrow_early_handles(*copy);
#endif
    for (__itt_domain* domain = copy->domain_list; domain != nullptr; domain = domain->next) {
        if (text_of(domain) == own_domain) domain->flags = 0;
    }
    for (__itt_api_info* call = copy->api_list_ptr; call->name != nullptr; ++call) {
        void* function = (call->group & groups) != 0 ? find_entry_point(call->name) : nullptr;
        *call->func_ptr = function != nullptr ? function : call->null_func;
    }
}

}  // namespace xsigma::detail::collector
