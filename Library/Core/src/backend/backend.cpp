#include "backend/backend.h"

namespace xsigma {
namespace detail {

status check_backend(const settings& options) {
    const std::string name = setting(options, "backend", "auto");
    if (name == "auto" || name == "none") return {};
    return status("the " + name + " back end is not in this build");
}

std::unique_ptr<source> start_backend(const settings& /*options*/) { return nullptr; }

status initialize_backend(bool /*cpu_only*/) { return {}; }

}  // namespace detail

status listen() { return status("on-demand tracing needs Kineto, which is not in this build"); }

}  // namespace xsigma

const char* xsigma::listen_state() noexcept { return "waiting"; }
