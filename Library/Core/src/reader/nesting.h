// Which span lies inside which, and where each can be drawn.
#pragma once

#include <cstdint>
#include <vector>

#include <xsigma/export.h>

#include "reader/trace_data.h"

namespace xsigma::detail {

// For each row, the innermost row that contains it on its track and task, or -1.
XSIGMA_API std::vector<std::int32_t> find_parents(const intervals& rows);

// The rows by start, longer first; empty if each track's are in that order already.
std::vector<std::uint32_t> drawing_order(const intervals& rows);

// For each row, a lane of its track on which everything nests. Lane 0 is the thread's own; tasks,
// async spans and whatever overlaps without nesting go on as few others as can hold them.
std::vector<std::uint32_t> assign_lanes(const intervals& rows,
                                        const std::vector<std::uint32_t>& order);

}  // namespace xsigma::detail
