// The event scanner on any bytes: its pieces are in order, and where a read happens to end does not
// change them.
#include <cassert>
#include <cstdint>
#include <string_view>
#include <vector>

#include "scanner/events.h"
#include "scanner/times.h"

namespace scanner = optix::scanner;

namespace {

void check_pieces(std::string_view text, const scanner::scan_result& result) {
    assert(result.used <= text.size());
    std::int64_t previous_end = 0;
    for (const scanner::piece& piece : result.pieces) {
        assert(previous_end <= piece.begin && piece.begin < piece.end);
        assert(static_cast<std::size_t>(piece.end) <= result.used);
        if ((piece.flags & scanner::damaged) == 0) {
            assert(text[piece.begin] == '{' && text[piece.end - 1] == '}');
        }
        previous_end = piece.end;
    }
}

std::vector<std::string_view> texts_of(std::string_view text, const scanner::scan_result& result) {
    std::vector<std::string_view> texts;
    for (const scanner::piece& piece : result.pieces) {
        texts.push_back(text.substr(piece.begin, piece.end - piece.begin));
    }
    return texts;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    const std::string_view text(reinterpret_cast<const char*>(data), size);
    const std::int64_t time = scanner::nanoseconds(text);
    assert(time == scanner::no_time || (time >= -scanner::max_time && time <= scanner::max_time));

    const scanner::scan_result at_once = scanner::scan(text, true);
    check_pieces(text, at_once);
    assert(at_once.reason != scanner::stop::needs_more);

    // A copy, so that reading past the split is reading past an allocation.
    const std::vector<char> start(data, data + (size == 0 ? 0 : size * data[size - 1] / 256));
    const scanner::scan_result first = scanner::scan({start.data(), start.size()}, false);
    check_pieces({start.data(), start.size()}, first);
    std::vector<std::string_view> in_two = texts_of(text, first);
    scanner::stop reason = first.reason;
    if (reason == scanner::stop::needs_more) {
        const std::string_view rest = text.substr(first.used);
        const scanner::scan_result second = scanner::scan(rest, true);
        for (const std::string_view piece : texts_of(rest, second)) in_two.push_back(piece);
        reason = second.reason;
    }
    assert(in_two == texts_of(text, at_once) && reason == at_once.reason);
    return 0;
}
