// Sends spans, steps and marks to an ITT collector, such as VTune's, in the domain "optix".
#pragma once

#include <cstdint>
#include <string_view>

#include <xsigma/export.h>

namespace xsigma::detail::itt {

// Whether this build has ITT at all.
XSIGMA_API bool built() noexcept;

// Whether a collector is loaded and takes our events. The first call loads it. Call the functions
// below only if so.
XSIGMA_API bool attached() noexcept;

// `name` is the text's number from intern(), or 0.
XSIGMA_API void begin(std::string_view text, std::uint32_t name) noexcept;
XSIGMA_API void end() noexcept;
bool takes_overlapped() noexcept;
void begin_overlapped(std::string_view text, std::uint32_t name, std::uint64_t id) noexcept;
void end_overlapped(std::uint64_t id) noexcept;
XSIGMA_API void mark(std::string_view text, std::uint32_t name) noexcept;
// Ends the current frame, and begins the next.
void step() noexcept;
XSIGMA_API void pause() noexcept;
XSIGMA_API void resume() noexcept;

}  // namespace xsigma::detail::itt
