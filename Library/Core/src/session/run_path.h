// Where a run is recorded, and who is recording.
#pragma once

#include <string>

namespace xsigma::detail {

// The rank that a launcher gave this process, or nothing.
std::string launcher_rank();

}  // namespace xsigma::detail
