// The probes' clock, and the snapshots that tie it to the system's.
#pragma once

#include <cstdint>

#if defined(_MSC_VER)
#include <intrin.h>
#endif

#include "format/layout.h"
#include "platform/platform.h"

namespace xsigma::detail {

// Unserialised: a fence would double a span's cost to move its edges by a few nanoseconds.
inline std::uint64_t read_counter() noexcept {
#if defined(_MSC_VER) && defined(_M_X64)
    return __rdtsc();
#elif defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    std::uint64_t ticks = 0;
    asm volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#else
    return static_cast<std::uint64_t>(platform::monotonic_ns());
#endif
}

// False where the counter cannot be trusted, or XSIGMA_CLOCK is "monotonic".
XSIGMA_API bool counter_is_used() noexcept;

// The counter, or else the monotonic clock.
inline std::uint64_t read_ticks() noexcept {
    return counter_is_used() ? read_counter()
                             : static_cast<std::uint64_t>(platform::monotonic_ns());
}

format::snapshot take_snapshot() noexcept;

// Adds a snapshot to a table, and returns its index. A full table gives up the one that its
// neighbours predict best, so a run of any length keeps the bends that NTP puts in the clock.
XSIGMA_API std::size_t add_snapshot(format::snapshot* table, const format::snapshot& next) noexcept;

}  // namespace xsigma::detail
