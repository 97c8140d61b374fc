// Turns a capture's ticks into nanoseconds since the epoch.
#pragma once

#include <cstdint>
#include <vector>

#include <xsigma/export.h>

#include "format/layout.h"

namespace xsigma::detail {

// A straight line between each two snapshots, and the run's mean rate beyond them.
class XSIGMA_API clock_map {
public:
    explicit clock_map(const format::file_header& header);

    // False if the snapshots were destroyed; a tick then counts as a nanosecond.
    bool calibrated() const noexcept { return calibrated_; }

    std::int64_t from_ticks(std::uint64_t ticks) noexcept {
        // Consecutive events nearly always share a piece.
        if (ticks - piece_.first > piece_.last - piece_.first) piece_ = find(ticks);
        const double ns =
            static_cast<double>(static_cast<std::int64_t>(ticks - piece_.ticks)) * piece_.rate;
        return plausible(piece_.ns + static_cast<std::int64_t>(ns > -1e18 && ns < 1e18 ? ns : 0));
    }

    std::int64_t from_monotonic(std::int64_t ns) const noexcept {
        return plausible(static_cast<std::int64_t>(static_cast<std::uint64_t>(ns) + offset_));
    }

    // Keeps a damaged time, or duration, where sums and differences cannot overflow.
    static std::int64_t plausible(std::int64_t ns) noexcept {
        constexpr std::int64_t latest = (std::int64_t{1} << 62) - 1;
        return ns < 0 ? 0 : ns > latest ? latest : ns;
    }

private:
    struct piece {
        std::uint64_t first, last;  // the ticks that it covers
        std::uint64_t ticks;        // a point on the line
        std::int64_t ns;
        double rate;
    };

    piece find(std::uint64_t ticks) const noexcept;

    std::vector<piece> pieces_;
    piece piece_{};
    std::uint64_t offset_;
    bool calibrated_ = false;
};

}  // namespace xsigma::detail
