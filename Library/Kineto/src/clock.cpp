#include "clock.h"

#include <chrono>

#include <ApproximateClock.h>
#include <time_since_epoch.h>

namespace xsigma::kineto {

void set_time_converter(const xsigma_host& host, [[maybe_unused]] std::uint32_t flags) {
    auto& converter = libkineto::get_time_converter();
#if defined(KINETO_RDTSC)
    if ((flags & XSIGMA_TRACE_COUNTER) != 0) {
        converter = host.counter_to_ns;
    } else {
        // CUPTI is then given the host's clock, and roctracer converts only the present moment.
        converter = [&host](libkineto::approx_time_t) { return host.now_ns(); };
    }
#else
    converter = [&host](libkineto::approx_time_t wall) { return wall + wall_clock_shift(host); };
#endif
}

std::int64_t wall_clock_shift(const xsigma_host& host) {
    const std::int64_t before = host.now_ns();
    const std::int64_t wall = libkineto::timeSinceEpoch(std::chrono::system_clock::now());
    const std::int64_t after = host.now_ns();
    constexpr std::int64_t noise_ns = 100'000;
    return wall < before - noise_ns || wall > after + noise_ns ? before - wall : 0;
}

}  // namespace xsigma::kineto
