// The cause of a slow call while the program runs. optix._analysis.spikes.verdicts has the same
// rule for a finished capture, and tests/python/test_alerts.py holds the two together.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>

#include "sources/alerts/call_tracker.h"
#include "sources/alerts/stall_history.h"
#include "sources/alerts/work_history.h"

namespace xsigma::detail::live {

struct call_times {
    parts own{};
    std::int64_t holder_preempted = 0;  // of its blocked time: its loop or worker had no CPU
    std::int64_t holder_cpu = 0;        // or was running something else
    std::int64_t shared = 0;            // compute and page faults in linked spans
    bool unwatched = false;             // in a task that may or may not have been running
    std::map<std::string, double> sizes;
};

// Gives a thread's parts for a stretch of it.
using splitter = std::function<parts(const stretch&)>;

call_times add_up(const call& which, const call_work& work, std::int64_t duration_ns,
                  const splitter& split);

// How many times its usual value the most unusual of some sizes is; 1 if none is larger.
double largest_ratio(const std::map<std::string, double>& sizes,
                     const std::deque<call_times>& usual);

// `others_ratio` is the largest_ratio() of the calls that shared its batch.
const char* cause_of(const call_times& slow, const std::deque<call_times>& recent,
                     double others_ratio, bool sees_waiting);

}  // namespace xsigma::detail::live
