#include "reader/clock_map.h"

#include <algorithm>

namespace xsigma::detail {

using format::snapshot;

clock_map::clock_map(const format::file_header& header)
    : offset_(static_cast<std::uint64_t>(header.epoch_offset_ns)) {
    std::vector<snapshot> whole;
    for (snapshot each : header.snapshots) {
        if (each.check != each.expected_check()) continue;
        each.ns = from_monotonic(each.ns);
        whole.push_back(each);
    }
    std::sort(whole.begin(), whole.end(),
              [](const snapshot& a, const snapshot& b) { return a.ns < b.ns; });
    std::vector<snapshot> points;
    for (const snapshot& each : whole) {
        if (points.empty() || (each.ticks > points.back().ticks && each.ns > points.back().ns)) {
            points.push_back(each);
        }
    }
    const auto rate = [](const snapshot& a, const snapshot& b) {
        return static_cast<double>(b.ns - a.ns) / static_cast<double>(b.ticks - a.ticks);
    };
    calibrated_ = points.size() >= 2;
    const double mean_rate = calibrated_ ? rate(points.front(), points.back()) : 1;
    if (points.empty()) points.push_back({});

    pieces_.push_back({0, points[0].ticks, points[0].ticks, points[0].ns, mean_rate});
    for (std::size_t i = 0; i < points.size(); ++i) {
        const bool last = i + 1 == points.size();
        pieces_.push_back({points[i].ticks, last ? UINT64_MAX : points[i + 1].ticks - 1,
                           points[i].ticks, points[i].ns,
                           last ? mean_rate : rate(points[i], points[i + 1])});
    }
    piece_ = pieces_.back();
}

clock_map::piece clock_map::find(std::uint64_t ticks) const noexcept {
    return *std::partition_point(pieces_.begin(), pieces_.end(),
                                 [&](const piece& each) { return each.last < ticks; });
}

}  // namespace xsigma::detail
