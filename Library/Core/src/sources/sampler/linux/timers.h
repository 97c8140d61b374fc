// A timer on each thread's CPU clock, and the handler of its signal.
#pragma once

#include <ctime>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "sources/sampler/linux/allowance.h"
#include "sources/sampler/linux/memory.h"

namespace xsigma::detail::sampler {

// The CPU time that a thread of this process has used; nothing if it has ended.
std::optional<std::int64_t> cpu_time_ns(std::int64_t tid) noexcept;

// Not thread-safe. There is one for the life of the process, since threads keep the signal stacks
// that it lends them.
class thread_timers {
public:
    // Also changes the rate of those that are running. Returns why it cannot, or nothing.
    std::string start(int rate);
    void stop() noexcept;

    void add_calling_thread();
    // Call it every few milliseconds. Returns a warning, or nothing.
    std::string maintain(std::int64_t now_ns);
    // When a thread was last seen to come or go.
    std::int64_t changed_ns() const noexcept { return changed_ns_; }

private:
    struct thread {
        int timer = -1;
        address signal_stack = 0;
        std::int64_t found_ns = 0;
        std::int64_t cpu_ns = -1;  // when it was last known to be sampled, or looked at
        std::uint64_t samples = 0;
        std::int64_t missed_ns = 0;
        bool is_ours = false;
    };

    bool take_signal() noexcept;
    void arm(std::int64_t tid, thread& which);
    static void disarm(thread& which) noexcept;
    void disarm_all() noexcept;
    void scan(std::int64_t now_ns);
    void check(std::int64_t tid, thread& which, std::int64_t cpu_ns);

    int signal_ = 0;
    std::map<std::int64_t, thread> threads_;
    std::vector<address> spare_stacks_;
    std::minstd_rand phases_{std::random_device()()};
    std::string warning_;

    std::uint64_t thread_count_ = 0;
    std::int64_t changed_ns_ = 0;
    std::int64_t next_scan_ns_ = 0;
    std::int64_t next_count_ns_ = 0;
    allowance scans_{400, 20'000'000};
};

}  // namespace xsigma::detail::sampler
