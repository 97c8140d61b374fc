// Finds where the events of a Chrome trace begin and end, so that a JSON library can decode them a
// batch at a time and damage costs only the events that it touches. No value is interpreted.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace optix::scanner {

inline constexpr int max_depth = 128;

enum piece_flag : std::int64_t {
    damaged = 1,  // not one object with matching quotes and brackets
    marked = 2,   // has a key that few events have, which saves looking for it in all the others
    apart = 4,    // something other than one comma lies between it and the piece before
};

struct piece {
    std::int64_t begin;
    std::int64_t end;
    std::int64_t flags;
};

enum class stop { needs_more, ended, closed, too_deep };

struct scan_result {
    std::vector<piece> pieces;
    std::size_t used = 0;  // the next scan starts here; after the bracket if the array has closed
    stop reason = stop::needs_more;
};

// `text` starts between two events of an array. `final` says that nothing follows it.
scan_result scan(std::string_view text, bool final);

}  // namespace optix::scanner
