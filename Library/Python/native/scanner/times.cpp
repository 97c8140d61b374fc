#include "times.h"

#include <algorithm>

namespace optix::scanner {
namespace {

bool skip(std::string_view& text, char wanted) {
    const bool found = !text.empty() && text.front() == wanted;
    if (found) text.remove_prefix(1);
    return found;
}

std::string_view take_digits(std::string_view& text) {
    std::size_t count = 0;
    while (count < text.size() && text[count] >= '0' && text[count] <= '9') ++count;
    const std::string_view digits = text.substr(0, count);
    text.remove_prefix(count);
    return digits;
}

// The usual spelling, of at most 15 digits and 3 decimals, which cannot overflow; else `no_time`.
std::int64_t plain(std::string_view text) {
    std::int64_t value = 0;
    std::size_t at = 0;
    const auto add_digits = [&](std::size_t most) {
        const std::size_t first = at;
        const std::size_t last = std::min(text.size(), at + most);
        for (; at < last && text[at] >= '0' && text[at] <= '9'; ++at) {
            value = value * 10 + (text[at] - '0');
        }
        return at - first;
    };
    if (add_digits(15) == 0) return no_time;
    std::size_t decimals = 0;
    if (at < text.size() && text[at] == '.') {
        ++at;
        decimals = add_digits(3);
    }
    for (; decimals < 3; ++decimals) value *= 10;
    return at == text.size() ? value : no_time;
}

}  // namespace

std::int64_t nanoseconds(std::string_view microseconds) {
    if (const std::int64_t value = plain(microseconds); value != no_time) return value;
    std::string_view text = microseconds;
    if (skip(text, '"') && !text.empty()) text.remove_suffix(1);
    const bool negative = skip(text, '-');
    const std::string_view whole = take_digits(text);
    const std::string_view fraction = skip(text, '.') ? take_digits(text) : std::string_view();
    std::int64_t exponent = 0;
    if (skip(text, 'e') || skip(text, 'E')) {
        const bool smaller = !skip(text, '+') && skip(text, '-');
        const std::string_view digits = take_digits(text);
        if (digits.empty()) return no_time;
        for (const char c : digits) exponent = std::min<std::int64_t>(exponent * 10 + c - '0', 999);
        if (smaller) exponent = -exponent;
    }
    if (whole.empty() || !text.empty()) return no_time;

    const auto digit = [&](std::size_t index) {
        if (index < whole.size()) return whole[index] - '0';
        index -= whole.size();
        return index < fraction.size() ? fraction[index] - '0' : 0;
    };
    const std::int64_t kept = static_cast<std::int64_t>(whole.size()) + 3 + exponent;
    if (kept < 0) return 0;
    std::int64_t value = 0;
    for (std::size_t index = 0; index < static_cast<std::size_t>(kept); ++index) {
        if (value >= max_time / 10) return no_time;
        value = value * 10 + digit(index);
    }
    value += digit(static_cast<std::size_t>(kept)) >= 5 ? 1 : 0;
    return negative ? -value : value;
}

}  // namespace optix::scanner
