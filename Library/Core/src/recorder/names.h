// The process's table of labels. It outlives recordings, so call sites can keep their numbers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>

#include "recorder/recorder.h"

namespace xsigma::detail::names {

// The most memory that the table takes; labels beyond it are written out beside each event.
constexpr std::size_t max_bytes = std::size_t{16} << 20;

// 0 if the label is not in the table. It takes no lock.
std::uint32_t find(const label& what) noexcept;
// 0 if the table would grow past `limit` bytes.
std::uint32_t add(const label& what, std::size_t limit) noexcept;

// Numbers run from 1 to count().
std::uint32_t count() noexcept;
label get(std::uint32_t name) noexcept;

// Held across a fork, so that the child gets a whole table.
std::mutex& mutex() noexcept;

}  // namespace xsigma::detail::names
