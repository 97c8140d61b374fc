// Replaces the module's clock.cpp, to show that the tests notice a missing time converter.
#include "clock.h"

namespace xsigma::kineto {

void set_time_converter(const xsigma_host& /*host*/, std::uint32_t /*flags*/) {}

std::int64_t wall_clock_shift(const xsigma_host& /*host*/) { return 0; }

}  // namespace xsigma::kineto
