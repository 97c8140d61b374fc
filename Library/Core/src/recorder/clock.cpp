#include "recorder/clock.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <string_view>

namespace xsigma::detail {

bool counter_is_used() noexcept {
    static const bool used = [] {
        const char* choice = std::getenv("XSIGMA_CLOCK");
        if (choice != nullptr && std::string_view(choice) == "monotonic") return false;
        return platform::counter_is_invariant();
    }();
    return used;
}

format::snapshot take_snapshot() noexcept {
    // The narrowest of a few tries is the one that no interrupt fell into.
    format::snapshot best{};
    auto narrowest = std::numeric_limits<std::uint64_t>::max();
    for (int attempt = 0; attempt < 5; ++attempt) {
        const std::uint64_t before = read_ticks();
        const std::int64_t ns = platform::monotonic_ns();
        const std::uint64_t width = read_ticks() - before;
        if (width <= narrowest) {
            narrowest = width;
            best = {counter_is_used() ? before + width / 2 : static_cast<std::uint64_t>(ns), ns, 0};
        }
    }
    best.check = best.expected_check();
    return best;
}

std::size_t add_snapshot(format::snapshot* table, const format::snapshot& next) noexcept {
    std::array<std::size_t, format::snapshot_count> order{};
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(),
              [&](std::size_t a, std::size_t b) { return table[a].ns < table[b].ns; });
    std::size_t place = order[0];
    if (table[place].check == table[place].expected_check()) {
        double least = std::numeric_limits<double>::infinity();
        for (std::size_t i = 1; i < order.size(); ++i) {
            const format::snapshot& before = table[order[i - 1]];
            const format::snapshot& middle = table[order[i]];
            const format::snapshot& after = i + 1 < order.size() ? table[order[i + 1]] : next;
            const double share = static_cast<double>(middle.ticks - before.ticks) /
                                 static_cast<double>(after.ticks - before.ticks);
            const double error = std::abs(share * static_cast<double>(after.ns - before.ns) -
                                          static_cast<double>(middle.ns - before.ns));
            if (error < least) {
                least = error;
                place = order[i];
            }
        }
    }
    table[place] = next;
    return place;
}

}  // namespace xsigma::detail
