#include "reader/warmup.h"

#include <algorithm>
#include <unordered_map>

#include "reader/nesting.h"

namespace xsigma::detail {
namespace {

constexpr std::int64_t forever = INT64_MAX;

bool was_overwritten(const trace_data& data) {
    const auto& notes = data.processes.back().notes;
    return std::any_of(notes.begin(), notes.end(),
                       [](const auto& note) { return note.first == "overwritten"; });
}

// When the first `count` steps ended.
std::int64_t end_by_steps(const trace_data& data, std::size_t first_step, std::int64_t count) {
    for (std::size_t row = first_step; row < data.steps.size(); ++row) {
        if (data.steps.number[row] == count) return data.steps.start[row];
        if (data.steps.number[row] > count) return 0;  // they are no longer in the capture
        if (data.steps.number[row] == count - 1) return data.steps.end(row);
    }
    return forever;
}

// The loop's body is the name with most calls among the outermost spans that repeat often enough.
std::int64_t end_by_spans(const trace_data& data, std::size_t first_span, std::int64_t count) {
    const std::size_t rows = data.spans.size() - first_span;
    intervals own;
    const auto borrow = [&](auto& to, const auto& from) {
        if (from.size() > first_span) to.borrow(from.data() + first_span, from.size() - first_span);
    };
    borrow(own.start, data.spans.start);
    borrow(own.duration, data.spans.duration);
    borrow(own.track, data.spans.track);
    borrow(own.task, data.spans.task);
    const std::vector<std::int32_t> parents = find_parents(own);
    const auto label = [&](std::size_t row) { return data.spans.label[first_span + row]; };

    std::unordered_map<std::int32_t, std::int64_t> calls, outermost;
    for (std::size_t row = 0; row < rows; ++row) ++calls[label(row)];
    std::int32_t body = -1;
    std::int64_t most = 0;
    for (std::size_t row = 0; row < rows; ++row) {
        if (data.labels[static_cast<std::size_t>(label(row))].kind != format::span_kind::host)
            continue;
        if (calls[label(row)] <= count) continue;
        if (parents[row] >= 0 && calls[label(static_cast<std::size_t>(parents[row]))] > count)
            continue;
        if (++outermost[label(row)] > most) {
            most = outermost[label(row)];
            body = label(row);
        }
    }
    std::vector<std::int64_t> starts;
    for (std::size_t row = 0; row < rows; ++row) {
        if (label(row) == body) starts.push_back(own.start[row]);
    }
    if (starts.empty()) return 0;
    std::nth_element(starts.begin(), starts.begin() + count, starts.end());
    return starts[static_cast<std::size_t>(count)];
}

// A device runs behind the host, so its work belongs to the step that launched it.
void follow_launches(trace_data& data, std::size_t first_span) {
    auto& spans = data.spans;
    const auto on_device = [&](std::size_t row) {
        return data.tracks[static_cast<std::size_t>(spans.track[row])].device >= 0;
    };
    std::unordered_map<std::int64_t, bool> launched_in_warmup;
    for (std::size_t row = first_span; row < spans.correlation.size(); ++row) {
        if (spans.correlation[row] != 0 && !on_device(row))
            launched_in_warmup[spans.correlation[row]] = (spans.flags[row] & format::warmup) != 0;
    }
    for (std::size_t row = first_span; row < spans.correlation.size(); ++row) {
        const auto launch = launched_in_warmup.find(spans.correlation[row]);
        if (launch == launched_in_warmup.end() || !on_device(row)) continue;
        const int others = spans.flags[row] & ~format::warmup;
        spans.flags.values[row] =
            static_cast<std::uint8_t>(launch->second ? others | format::warmup : others);
    }
}

}  // namespace

void mark_warmup(trace_data& data, std::size_t first_span, std::size_t first_step,
                 std::int64_t count, std::vector<time_range> ranges) {
    const bool has_steps = first_step < data.steps.size();
    // Calls have no numbers, so the oldest that a flight recorder has left are not the first.
    if (count > 0 && first_span < data.spans.size() && (has_steps || !was_overwritten(data))) {
        const std::int64_t end = has_steps ? end_by_steps(data, first_step, count)
                                           : end_by_spans(data, first_span, count);
        ranges.emplace_back(0, end);
        if (end == forever || (!has_steps && end == 0)) {
            data.warnings.push_back("a process did not get past its " + std::to_string(count) +
                                    " warm-up steps, so " + (has_steps ? "all" : "none") +
                                    " of its spans are left out");
        }
    }
    if (ranges.empty()) return;

    // With each end raised to the latest so far, the last range to start tells whether any covers.
    std::sort(ranges.begin(), ranges.end());
    for (std::size_t i = 1; i < ranges.size(); ++i) {
        ranges[i].second = std::max(ranges[i].second, ranges[i - 1].second);
    }
    for (std::size_t row = first_span; row < data.spans.size(); ++row) {
        const std::int64_t start = data.spans.start[row];
        const auto after =
            std::upper_bound(ranges.begin(), ranges.end(), time_range{start, forever});
        if (after != ranges.begin() && start < std::prev(after)->second) {
            data.spans.flags.values[row] |= format::warmup;
        }
    }
    follow_launches(data, first_span);
}

}  // namespace xsigma::detail
