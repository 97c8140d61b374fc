// Everything that is recorded besides spans.
#include "recorder/recorder.h"

#include <algorithm>
#include <array>
#include <string>

#include "format/words.h"
#include "itt_out.h"
#include "recorder/event.h"
#include "recorder/names.h"

namespace xsigma {
namespace detail {

using format::record_type;
using format::word;

namespace {

std::atomic<bool> marks_kept{true};

word bits(std::int64_t value) noexcept { return static_cast<word>(value); }

bool wanted_by(listener who) noexcept {
    return (listeners.load(std::memory_order_relaxed) & who) != 0;
}

// Runs `write` on the file being recorded. What it has no room or memory for is counted as lost.
template <typename Write>
void with_file(Write write) noexcept {
    const auto current = recording::current();
    if (!current) return;
    try {
        if (write(current->file)) return;
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): counted below
    }
    current->file.count_lost(1);
}

// True the first time. Keeping hashes needs neither a lock nor memory.
bool is_new_warning(std::string_view message) noexcept {
    static std::array<std::atomic<std::size_t>, 64> seen;
    const std::size_t hash = std::hash<std::string_view>()(message) | 1;
    for (auto& entry : seen) {
        std::size_t found = 0;
        if (entry.compare_exchange_strong(found, hash)) return true;
        if (found == hash) return false;
    }
    return false;
}

}  // namespace

std::uint32_t intern(const label& what) noexcept {
    const label kept = clipped(what);
    if (const std::uint32_t known = names::find(kept)) return known;
    // Names are never overwritten, so a flight recorder gives them a fixed share of its size.
    const auto current = recording::current();
    const std::uint64_t share = current ? current->file.max_size() / 16 : 0;
    const std::uint32_t name = names::add(
        kept, share != 0 ? std::min<std::uint64_t>(share, names::max_bytes) : names::max_bytes);
    if (name != 0) {
        with_file([](capture_file& file) {
            file.write_names();
            return true;
        });
    }
    return name;
}

void record_mark(const label& what, argument_list args) noexcept {
    if (!active()) return;
    const label kept = clipped(what);
    const std::uint32_t name = intern(kept);
    if (wanted_by(to_capture) && marks_kept.load(std::memory_order_relaxed)) {
        if (event record{kept, name, args, 2}) record.finish(record_type::mark, {name});
    }
    if (wanted_by(to_itt) && itt::attached()) itt::mark(kept.name, name);
}

std::int64_t epoch_offset_ns() noexcept {
    const auto current = recording::current();
    return current ? current->file.epoch_offset_ns() : 0;
}

std::int64_t now_ns() noexcept { return platform::monotonic_ns() + epoch_offset_ns(); }

void record_activity(const activity& what) noexcept {
    if (!recording::running()) return;
    const label kept = clipped(what.what);
    const std::uint32_t name = intern(kept);
    if (event record{kept, name, what.args, 8}) {
        record.finish(record_type::activity,
                      {name, bits(what.tid), bits(what.device), bits(what.start_ns),
                       bits(what.duration_ns), bits(what.correlation), what.in_ticks ? 1U : 0U});
    }
}

void record_stall(stall_cause cause, std::int64_t tid, std::int64_t start_ns,
                  std::int64_t duration_ns, std::int64_t detail) noexcept {
    if (!recording::running()) return;
    if (event record{6}) {
        record.finish(record_type::stall, {static_cast<word>(cause), bits(tid), bits(start_ns),
                                           bits(duration_ns), bits(detail)});
    }
}

void record_counter_at(const label& what, double value, std::int64_t time_ns) noexcept {
    if (!recording::running()) return;
    const label kept = clipped(what);
    const std::uint32_t name = intern(kept);
    if (event record{kept, name, {}, 4}) {
        record.finish(record_type::timed_counter, {name, format::to_word(value), bits(time_ns)});
    }
}

void record_warmup(std::int64_t start_ns, std::int64_t end_ns) noexcept {
    if (!recording::running()) return;
    if (event record{3}) record.finish(record_type::warmup_range, {bits(start_ns), bits(end_ns)});
}

void keep_marks(bool keep) noexcept { marks_kept = keep; }

void pause_probes(bool paused) noexcept { recording::pause(paused); }

void note(std::string_view key, std::string_view value) noexcept {
    with_file([&](capture_file& file) { return file.write_note(key, value); });
}

void warn(std::string_view message) noexcept {
    note("warning", message);
    if (!is_new_warning(message)) return;
    try {
        platform::write_error("optix: warning: " + std::string(message) + "\n");
    } catch (const std::bad_alloc&) {
        platform::write_error(message);
    }
}

void count_lost(std::uint64_t events) noexcept {
    if (const auto current = recording::current()) current->file.count_lost(events);
}

}  // namespace detail

void mark(std::string_view name, detail::arguments args) noexcept {
    detail::record_mark({name}, {args.begin(), args.size()});
}

void counter(std::string_view name, double value) noexcept {
    using namespace detail;
    if (!wanted_by(to_capture)) return;
    const label kept = clipped({name});
    const std::uint32_t id = intern(kept);
    if (event record{kept, id, {}, 3})
        record.finish(record_type::counter, {id, format::to_word(value)});
}

}  // namespace xsigma
