// Follows the calls of one name through the records of a live capture. Times are ticks.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sources/alerts/call_arguments.h"
#include "sources/alerts/work_history.h"

namespace xsigma::detail::live {

struct call : stretch {
    call_arguments args;
    bool moved = false;        // it ended on another thread
    bool interleaved = false;  // calls of its name take turns in one thread or task
};

class call_tracker {
public:
    // Calls that ended before `since` are none of its business.
    call_tracker(std::string name, std::uint64_t since) : name_(std::move(name)), since_(since) {}

    std::uint64_t limit = UINT64_MAX;

    void begin(std::uint64_t position, std::string_view name, const stretch& where,
               format::word_reader args);
    void add_arguments(std::uint64_t position, format::word_reader args);
    // `tid` is the thread that ended it, or 0.
    void end(std::uint64_t position, std::uint64_t ticks, std::int64_t tid);

    // Each call past the limit, once: those that closed, and those open since before `begun_by`.
    std::vector<call> take_slow(std::uint64_t begun_by);
    // The latest call within the limit, if there has been one since the last time.
    std::optional<call> take_usual() noexcept { return std::exchange(usual_, std::nullopt); }
    // When the earliest call that is still to be judged began.
    std::uint64_t earliest() const noexcept;
    // Those that have not ended, nor been taken as slow.
    const std::unordered_map<std::uint64_t, call>& open() const noexcept { return open_; }
    void forget() noexcept;
    // How many slow calls there was no room for since the last time.
    std::uint64_t take_dropped() noexcept { return std::exchange(dropped_, 0); }

private:
    std::string name_;
    std::uint64_t since_;
    std::unordered_map<std::uint64_t, call> open_;
    std::vector<call> slow_;
    std::optional<call> usual_;
    stretch last_ended_{};
    bool interleaves_ = false;  // two calls in a thread or task have overlapped without nesting
    std::uint64_t dropped_ = 0;
};

}  // namespace xsigma::detail::live
