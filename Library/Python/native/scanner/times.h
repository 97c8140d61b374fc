// Times are decimal microseconds. A double holds too few digits for one that counts from the epoch.
#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

namespace optix::scanner {

inline constexpr std::int64_t no_time = std::numeric_limits<std::int64_t>::min();
// A start and a duration, or the difference of two times, still fit in 64 bits.
inline constexpr std::int64_t max_time = std::numeric_limits<std::int64_t>::max() / 2;

// The nearest nanosecond to a number of microseconds, which may be in quotes; else `no_time`.
std::int64_t nanoseconds(std::string_view microseconds);

}  // namespace optix::scanner
