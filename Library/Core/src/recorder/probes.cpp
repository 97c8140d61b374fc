// Spans: the tuned probes, and the general path behind them.
#include <xsigma/probes.h>

#include "itt_out.h"
#include "recorder/clock.h"
#include "recorder/event.h"
#include "recorder/names.h"
#include "recorder/thread_log.h"

#if defined(__GNUC__)
#define XSIGMA_NOINLINE __attribute__((noinline))
#define XSIGMA_LIKELY(condition) __builtin_expect(static_cast<bool>(condition), 1)
#else
#define XSIGMA_NOINLINE __declspec(noinline)
#define XSIGMA_LIKELY(condition) (condition)
#endif

namespace xsigma::detail {

std::atomic<std::uint32_t> listeners{0};

namespace {

using format::make_word;
using format::tag;

// A token is the begin's position, and these.
constexpr token itt_nested = token{1} << 63;
constexpr token itt_overlapped = token{1} << 62;
constexpr token not_recorded = token{1} << 61;  // the rest only tells ITT tasks apart

XSIGMA_NOINLINE token begin_generally(const label& what, std::uint32_t name,
                                      argument_list args) noexcept {
    token result = 0;
    thread_log* log = thread_log::get();
    if (log == nullptr) return 0;
    const std::uint32_t wanted = listeners.load(std::memory_order_relaxed);
    if ((wanted & to_capture) != 0) {
        if (const auto observer = span_observer.load(std::memory_order_relaxed)) observer();
        if (event record{what, name, args, 1}) {
            result = record.position();
            record.finish(make_word(tag::begin, name, record.ticks()));
        }
    }
    if ((wanted & to_itt) != 0 && itt::attached()) {
        // ITT's plain tasks form a stack, which the spans of interleaved asyncio tasks do not.
        if (log->in_task() && itt::takes_overlapped()) {
            static std::atomic<token> count{0};
            if (result == 0) result = not_recorded | ++count;
            itt::begin_overlapped(what.name, name, result);
            return result | itt_overlapped;
        }
        itt::begin(what.name, name);
        return result | itt_nested;
    }
    return result;
}

XSIGMA_NOINLINE token begin_generally(std::uint32_t name) noexcept {
    return begin_generally(names::get(name), name, {});
}

XSIGMA_NOINLINE void end_generally(token begin) noexcept {
    if ((begin & itt_nested) != 0) itt::end();
    if ((begin & itt_overlapped) != 0) itt::end_overlapped(begin & ~itt_overlapped);
    const token position = begin & ~(itt_nested | itt_overlapped);
    if (position == 0 || (position & not_recorded) != 0 || !recording::running()) return;
    if (const auto observer = span_observer.load(std::memory_order_relaxed)) observer();
    if (event record{2}) {
        const std::uint64_t distance = record.position() - position;
        if (distance >> format::field_bits == 0) {
            record.finish(make_word(tag::end, distance, record.ticks()));
        } else {
            record.finish(format::record_type::far_end, {position});
        }
    }
}

inline token begin_quickly(cursor& at, std::uint32_t name) noexcept {
    // The counter is the whole cost; the loads and tests below run in its shadow.
    const std::uint64_t ticks = read_counter() - at.base;
    // One limit covers "chunk full", "stopped" and "needs the general path". The shift catches a
    // thread that slept for minutes, whose time no longer fits the record.
    if (XSIGMA_LIKELY(at.used < at.fast_limit.load(std::memory_order_relaxed) &&
                      ticks >> format::tick_bits == 0)) {
        const token position = at.position + at.used;
        *at.next() = make_word(tag::begin, name, ticks);
        at.commit(1);  // a plain store into the mapped file: from here on it survives kill -9
        return position;
    }
    return begin_generally(name);
}

XSIGMA_NOINLINE token begin_in_new_context(std::uint32_t name, const void* context,
                                           task_finder find) noexcept {
    enter_task(context, find);
    return begin_generally(name);
}

XSIGMA_NOINLINE token begin_at_new_site(site& where, const char* literal) noexcept {
    const label what = clipped({literal});
    const std::uint32_t name = intern(what);
    // A site keeps its first literal. One that picks among several looks the others up each time.
    std::uint32_t none = 0;
    if (name != 0 && where.name.compare_exchange_strong(none, name)) {
        where.text.store(literal, std::memory_order_release);
    }
    return begin_generally(what, name, {});
}

}  // namespace

token begin_span(std::uint32_t name) noexcept { return begin_quickly(*this_cursor, name); }

token begin_at(site& where, const char* literal) noexcept {
    if (XSIGMA_LIKELY(where.text.load(std::memory_order_acquire) == literal)) {
        return begin_quickly(*this_cursor, where.name.load(std::memory_order_relaxed));
    }
    return begin_at_new_site(where, literal);
}

token begin_task_span(std::uint32_t name, const void* context, task_finder find) noexcept {
    cursor& at = *this_cursor;
    if (XSIGMA_LIKELY(at.context == context)) return begin_quickly(at, name);
    return begin_in_new_context(name, context, find);
}

void end_span(token begin) noexcept {
    cursor& at = *this_cursor;
    const std::uint64_t ticks = read_counter() - at.base;
    // A token's flags, or a begin too far back, make the distance too large for the record.
    const std::uint64_t distance = at.position + at.used - begin;
    if (XSIGMA_LIKELY(at.used < at.fast_limit.load(std::memory_order_relaxed) &&
                      (ticks >> format::tick_bits | distance >> format::field_bits) == 0)) {
        *at.next() = make_word(tag::end, distance, ticks);
        at.commit(1);
        return;
    }
    end_generally(begin);
}

token begin_span(const label& what, argument_list args) noexcept {
    if (!active()) return 0;
    const label kept = clipped(what);
    const std::uint32_t name = intern(kept);
    if (name != 0 && args.size == 0) return begin_quickly(*this_cursor, name);
    return begin_generally(kept, name, args);
}

token begin_named(std::string_view name, arguments args) noexcept {
    return begin_span(label{name}, {args.begin(), args.size()});
}

void enter_task(const void* context, task_finder find) noexcept {
    if (this_cursor->context == context) return;
    if (thread_log* log = thread_log::get()) {
        log->context = context;  // first, because `find` may run code that has spans of its own
        log->set_task(find());
    }
}

void name_thread(std::string_view name) noexcept {
    if (thread_log* log = thread_log::get()) log->set_name(name);
}

}  // namespace xsigma::detail
