// The activity profilers that are registered with libkineto::api().
#pragma once

#include <cstddef>

#include <CuptiActivityProfiler.h>

namespace xsigma::kineto {

// Has `profiler` run every registered plug-in, and returns how many there are.
std::size_t add_plugins(libkineto::CuptiActivityProfiler& profiler);

}  // namespace xsigma::kineto
