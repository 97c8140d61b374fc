// An ITT collector that puts other libraries' tasks, frames, markers and counters in the capture.
//
// Each library may carry a copy of ITT of its own, which hands out domains, strings and counters
// by itself until it loads us. So a handle is only ever read, and is known by its text.
#pragma once

// Only the types: this module implements the calls.
#define INTEL_NO_MACRO_BODY
#define INTEL_ITTNOTIFY_API_PRIVATE
#include <ittnotify.h>
#include <ittnotify_config.h>

#include <atomic>
#include <cstdint>
#include <string_view>

#include "recorder/recorder.h"

#if defined(_WIN32)
#define XSIGMA_ITT_EXPORT extern "C" __declspec(dllexport)
#else
#define XSIGMA_ITT_EXPORT extern "C" __attribute__((visibility("default")))
#endif

namespace xsigma::detail::collector {

// Our own spans on their way out, which are in the capture already.
constexpr std::string_view own_domain = "optix";
constexpr std::string_view torch_domain = "PyTorch";

inline std::string_view text_of(const char* text) noexcept { return text != nullptr ? text : ""; }

inline std::string_view text_of(const __itt_domain* domain) noexcept {
    return text_of(domain != nullptr ? domain->nameA : nullptr);
}

inline std::string_view text_of(const __itt_string_handle* string) noexcept {
    return text_of(string != nullptr ? string->strA : nullptr);
}

// handles.cpp. Handles last as long as the process, and are null if memory ran out.
__itt_domain* make_domain(std::string_view name) noexcept;
__itt_string_handle* make_string(std::string_view text) noexcept;

struct counter_state {
    __itt_counter_info_t info;
    std::atomic<double> value;
};
counter_state* make_counter(std::string_view name, std::string_view domain, int type) noexcept;

// entry_points.cpp
// Whether to record an event of this domain now.
bool wanted(std::string_view domain) noexcept;

// tasks.cpp
// When something happened: now, or at a time that the caller gave, on the monotonic clock.
using moment = std::int64_t;
constexpr moment right_now = INT64_MIN;

__itt_clock_domain* make_clock(__itt_get_clock_info_fn read, void* data) noexcept;
void reset_clocks() noexcept;
moment moment_of(const __itt_clock_domain* clock, unsigned long long ticks) noexcept;
std::int64_t capture_time(moment when) noexcept;

label task_label(std::string_view domain, std::string_view name) noexcept;

// Tasks that nest on their thread. Names must last as long as the process.
void push_task(std::string_view domain, std::string_view name, moment when) noexcept;
void pop_task(std::string_view domain, moment when) noexcept;

// What is ended by its identifier, in any order and on any thread.
enum class interval : std::uint8_t { overlapped_task, region, frame, event };
void open_interval(interval kind, std::string_view domain, const __itt_id& id,
                   std::string_view name, moment when) noexcept;
void close_interval(interval kind, std::string_view domain, const __itt_id& id,
                    moment when) noexcept;

void add_interval(std::string_view domain, std::string_view name, moment start,
                  moment end) noexcept;
void add_marker(std::string_view domain, std::string_view name, moment when) noexcept;

// counters.cpp
counter_state* state_of(__itt_counter counter) noexcept;
void add_to_counter(counter_state* counter, double change) noexcept;
void set_counter(counter_state* counter, const void* value, moment when) noexcept;

}  // namespace xsigma::detail::collector
