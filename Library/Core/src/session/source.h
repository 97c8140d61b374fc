// Something that adds events to a recording besides the probes: a back end, or the OS.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

namespace xsigma::detail {

// A recording's options, as text so that they reach child processes. Core reads "warmup",
// "max_size", "follow" and "yields"; C++ sets "backend" and "activities" (separated by commas);
// each source reads its own. "forked" is set in the child of a fork. Values hold no newline.
using settings = std::map<std::string, std::string, std::less<>>;

inline std::string setting(const settings& values, std::string_view key,
                           const char* otherwise = "") {
    const auto found = values.find(key);
    return found == values.end() ? otherwise : found->second;
}

// A source is made once the capture is open, and writes through recorder.h. In the child of a fork
// the parent's sources are leaked, with no call made.
class source {
public:
    source() = default;
    source(const source&) = delete;
    source& operator=(const source&) = delete;
    virtual ~source() = default;

    // Called at least every 20 ms on the recorder's thread. Work that blocks needs its own thread.
    virtual void tick() {}

    // Whether to call step(), which costs xsigma::step() a lock. Asked once.
    virtual bool follows_steps() const { return false; }
    // Called inside xsigma::step() with the number of steps finished; perhaps during tick().
    virtual void step(std::uint64_t /*finished*/) {}

    // Called once, after the last tick() and step(), while the capture is still open. It may be
    // called from an atexit handler.
    virtual void stop() = 0;
};

}  // namespace xsigma::detail
