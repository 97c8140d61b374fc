// Flags the spans that statistics are to leave out.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "reader/trace_data.h"

namespace xsigma::detail {

using time_range = std::pair<std::int64_t, std::int64_t>;

// For the process whose rows start at `first_span` and `first_step`: flags the spans in `ranges`,
// and those in its first `count` steps. In a program that marks no steps, the calls of its most
// often repeated outermost span stand in for them.
void mark_warmup(trace_data& data, std::size_t first_span, std::size_t first_step,
                 std::int64_t count, std::vector<time_range> ranges);

}  // namespace xsigma::detail
