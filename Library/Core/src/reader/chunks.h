// Finds the chunks of one capture file that are whole, however it was cut or damaged.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "format/layout.h"

namespace xsigma::detail {

// Copies bytes from an offset, and returns how many there were. The file may still be growing.
using read_bytes = std::function<std::size_t(std::uint64_t offset, void* data, std::size_t count)>;

struct chunk_damage {
    bool cut = false;
    std::uint64_t bad_bytes = 0;
};

// Calls `take(header, words, count)` for the names and notes in file order, then for the event
// chunks by serial. A chunk that the end of the file cuts through gives the words that it has.
chunk_damage read_chunks(
    const read_bytes& read, const format::file_header& header,
    const std::function<void(std::size_t event_words)>& expect,
    const std::function<void(const format::chunk_header&, const format::word*, std::size_t)>& take);

}  // namespace xsigma::detail
