// Halves runs of begins and ends as a chunk is stored. Copying into the page cache is most of what
// recording costs beyond the counter, so fewer bytes make spans cheaper as well as files smaller.
#pragma once

#include <algorithm>

#include "format/layout.h"

namespace xsigma::detail::format {

// Writes the packed form of `count` words to `out`, and returns its length, which is no greater.
inline std::size_t pack(const word* words, std::size_t count, word* out) noexcept {
    // A cut costs a whole run, so runs are short.
    constexpr std::size_t longest_run = 128;
    constexpr int time_shift = 2 + field_bits;
    constexpr word field_mask = (word{1} << time_shift) - 1;
    constexpr word long_field = field_mask >> (2 + short_field_bits) << (2 + short_field_bits);
    const auto shorten = [](word record, word delta) {
        return delta << (1 + short_field_bits) | (record & field_mask) >> 1;
    };

    const word* const first_out = out;
    for (const word* const end = words + count; words < end;) {
        const std::size_t most = std::min(static_cast<std::size_t>(end - words) / 2, longest_run);
        word last = words[0] >> time_shift;
        std::size_t pairs = 0;
        for (; pairs < most; ++pairs) {
            const word a = words[2 * pairs];
            const word b = words[2 * pairs + 1];
            const word to_a = (a >> time_shift) - last;
            const word to_b = (b >> time_shift) - (a >> time_shift);
            // Both must have a small field, come soon after the last, and have the tag 1 or 2.
            if ((((a | b) & long_field) | (to_a | to_b) >> short_tick_bits | ((a - 1) & 2) |
                 ((b - 1) & 2)) != 0)
                break;
            out[1 + pairs] = shorten(a, to_a) | shorten(b, to_b) << 32;
            last = b >> time_shift;
        }
        if (pairs != 0) {
            out[0] = make_extended(record_type::packed, pairs, words[0] >> time_shift);
            out += 1 + pairs;
            words += 2 * pairs;
        } else {
            const bool extended = static_cast<tag>(words[0] & 3) == tag::extended;
            const word* next = words + 1 + (extended ? (words[0] & field_mask) >> 8 : 0);
            out = std::copy(words, std::min(next, end), out);
            words = std::min(next, end);
        }
    }
    return static_cast<std::size_t>(out - first_out);
}

}  // namespace xsigma::detail::format
