#include "sources/os/own_work.h"

#if defined(__linux__)

#include <sched.h>

#include <ctime>

#include "platform/platform.h"
#include "recorder/recorder.h"
#include "sources/os/os_events.h"

namespace xsigma::detail::os {
namespace {

constexpr std::int64_t notable_ns = 500'000;

std::int64_t cpu_time_ns() noexcept {
    timespec time{};
    ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * std::int64_t{1'000'000'000} + time.tv_nsec;
}

}  // namespace

own_work::own_work() noexcept : began_ns_(platform::monotonic_ns()), cpu_ns_(cpu_time_ns()) {}

own_work::~own_work() {
    const std::int64_t took = platform::monotonic_ns() - began_ns_;
    if (took < notable_ns || !sees_waiting()) return;
    // With less than about half of the CPU, it shared that with more than the program's thread.
    const std::int64_t ran = cpu_time_ns() - cpu_ns_;
    if (ran < notable_ns || 5 * ran < 2 * took) return;
    record_stall(stall_cause::profiler, platform::thread_id(), began_ns_ + epoch_offset_ns(), took,
                 ::sched_getcpu() + 1);
}

}  // namespace xsigma::detail::os

#else

xsigma::detail::os::own_work::own_work() noexcept = default;
xsigma::detail::os::own_work::~own_work() = default;

#endif
