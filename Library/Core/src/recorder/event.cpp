#include "recorder/event.h"

#include "format/words.h"

namespace xsigma::detail {

using format::make_extended;
using format::put_text;
using format::record_type;
using format::text_words;
using format::word;

namespace {

constexpr std::size_t max_key_bytes = 256;

// JSON cannot be cut, so a value that is too long becomes null.
argument clipped(argument arg) noexcept {
    arg.name = arg.name.substr(0, max_key_bytes);
    if (arg.type == value_type::json && arg.text.size() > max_text_bytes)
        arg.type = value_type::null;
    arg.text = arg.text.substr(0, max_text_bytes);
    return arg;
}

bool has_text(const argument& arg) noexcept { return arg.type >= value_type::text; }

std::size_t argument_words(const argument& arg) noexcept {
    return 1 + text_words(arg.name) + (has_text(arg) ? text_words(arg.text) : 1);
}

word* put_argument(word* out, const argument& arg) noexcept {
    *out++ = static_cast<word>(arg.type);
    out = put_text(out, arg.name);
    if (has_text(arg)) return put_text(out, arg.text);
    *out++ =
        arg.type == value_type::real ? format::to_word(arg.real) : static_cast<word>(arg.integer);
    return out;
}

}  // namespace

event::event(std::size_t words) noexcept { reserve(words); }

event::event(const label& what, std::uint32_t name, argument_list args,
             std::size_t words) noexcept {
    const std::size_t label_words = 1 + text_words(what.category) + text_words(what.name);
    std::size_t args_words = 0;
    std::size_t kept = 0;
    for (; kept < args.size && args_words * sizeof(word) <= max_text_bytes; ++kept) {
        args_words += argument_words(clipped(args.data[kept]));
    }
    reserve((name == 0 ? 1 + label_words : 0) + (kept != 0 ? 1 + args_words : 0) + words);
    if (out_ == nullptr) return;
    if (name == 0) {
        *out_++ = make_extended(record_type::name, label_words, 0);
        *out_++ = static_cast<word>(what.kind);
        out_ = put_text(put_text(out_, what.category), what.name);
    }
    if (kept != 0) *out_++ = make_extended(record_type::arguments, args_words, 0);
    for (std::size_t i = 0; i < kept; ++i) out_ = put_argument(out_, clipped(args.data[i]));
}

void event::reserve(std::size_t words) noexcept {
    log_ = thread_log::get();
    if (log_ != nullptr && log_->reserve(words, ticks_)) out_ = log_->next();
}

void event::finish(word only) noexcept {
    *out_++ = only;
    log_->commit(written());
}

void event::finish(record_type type, std::initializer_list<word> payload) noexcept {
    *out_++ = make_extended(type, payload.size(), ticks_);
    for (const word value : payload) *out_++ = value;
    log_->commit(written());
}

}  // namespace xsigma::detail
