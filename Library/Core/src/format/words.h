// Writes and reads the words that chunks are made of.
#pragma once

#include <cstring>
#include <string_view>

#include "format/layout.h"

namespace xsigma::detail::format {

constexpr std::size_t text_words(std::string_view text) noexcept {
    return 1 + (text.size() + sizeof(word) - 1) / sizeof(word);
}

// Returns the end of what it wrote.
inline word* put_text(word* out, std::string_view text) noexcept {
    word* end = out + text_words(text);
    end[-1] = 0;
    out[0] = text.size();
    if (!text.empty()) std::memcpy(out + 1, text.data(), text.size());
    return end;
}

inline word to_word(double value) noexcept {
    word bits = 0;
    std::memcpy(&bits, &value, sizeof bits);
    return bits;
}

// Never reads past its end: missing values are zero or empty.
class word_reader {
public:
    word_reader(const word* words, std::size_t count) noexcept
        : next_(words), end_(words + count) {}

    bool done() const noexcept { return next_ == end_; }
    word next() noexcept { return done() ? 0 : *next_++; }
    std::int64_t integer() noexcept { return static_cast<std::int64_t>(next()); }

    double real() noexcept {
        const word bits = next();
        double value = 0;
        std::memcpy(&value, &bits, sizeof value);
        return value;
    }

    std::string_view text() noexcept {
        const word size = next();
        if (size > static_cast<std::size_t>(end_ - next_) * sizeof(word)) {
            next_ = end_;
            return {};
        }
        const std::string_view result(reinterpret_cast<const char*>(next_), size);
        next_ += text_words(result) - 1;
        return result;
    }

private:
    const word* next_;
    const word* end_;
};

// Walks an event chunk's whole records, and returns how many words they fill. The visitor has
//   begin(position, name, ticks), end(position of the begin, ticks),
//   extended(record_type, ticks, word_reader).
template <typename Visitor>
std::size_t visit_records(const chunk_header& header, const word* words, std::size_t count,
                          Visitor&& visitor) {
    const std::uint64_t first = header.serial * positions_per_chunk;
    std::uint64_t base = header.base;
    std::size_t index = 0;
    while (index < count) {
        const word head = words[index];
        const auto kind = static_cast<tag>(head & 3);
        const auto field = static_cast<std::uint32_t>(head >> 2) & ((1U << field_bits) - 1);
        const std::uint64_t ticks = base + (head >> (2 + field_bits));
        if (kind == tag::begin) {
            visitor.begin(first + index, field, ticks);
        } else if (kind == tag::end) {
            visitor.end(first + index - field, ticks);
        } else {
            const std::size_t length = field >> 6;
            if (kind != tag::extended || length >= count - index) break;
            word_reader payload(words + index + 1, length);
            const auto type = static_cast<record_type>(field & 63);
            if (type == record_type::rebase) {
                base = payload.next();
            } else if (type == record_type::far_end) {
                visitor.end(payload.next(), ticks);
            } else {
                visitor.extended(type, ticks, payload);
            }
            index += length;
        }
        ++index;
    }
    return index;
}

// The spans, marks and other events in a chunk, as a user would count them.
inline std::uint64_t count_events(const chunk_header& header, const word* words) noexcept {
    struct tally {
        std::uint64_t events = 0;
        void begin(std::uint64_t, std::uint32_t, std::uint64_t) { ++events; }
        void end(std::uint64_t, std::uint64_t) {}
        void extended(record_type type, std::uint64_t, word_reader) {
            events += type >= record_type::mark ? 1 : 0;
        }
    } result;
    visit_records(header, words, header.used, result);
    return result.events;
}

}  // namespace xsigma::detail::format
