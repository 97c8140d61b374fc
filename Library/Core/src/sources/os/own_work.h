// Notes when one of our threads kept a CPU for long, since a thread that it preempted would
// otherwise blame another process.
#pragma once

#include <cstdint>

namespace xsigma::detail::os {

// Lives for one round of a background thread's work.
class own_work {
public:
    own_work() noexcept;
    ~own_work();
    own_work(const own_work&) = delete;
    own_work& operator=(const own_work&) = delete;

private:
    [[maybe_unused]] std::int64_t began_ns_ = 0;
    [[maybe_unused]] std::int64_t cpu_ns_ = 0;
};

}  // namespace xsigma::detail::os
