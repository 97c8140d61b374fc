// The Kineto back end, as the session sees it.
#pragma once

#include <memory>

#include <xsigma/profiler.h>

#include "session/source.h"

namespace xsigma::detail {

// Called before anything on disk changes. It fails for an unknown back end or activity, and for a
// back end that was asked for by name and cannot be had.
status check_backend(const settings& options);

// Called once the capture is open. Null if there is no back end to run.
std::unique_ptr<source> start_backend(const settings& options);

// kineto_profiler::initialize().
status initialize_backend(bool cpu_only);

}  // namespace xsigma::detail
