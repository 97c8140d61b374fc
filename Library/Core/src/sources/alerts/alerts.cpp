#include "sources/alerts/alerts.h"

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <new>

#include "format/text.h"
#include "format/words.h"
#include "recorder/clock.h"
#include "recorder/recorder.h"
#include "recorder/thread_log.h"
#include "sources/alerts/call_tracker.h"
#include "sources/alerts/spike_saver.h"
#include "sources/alerts/verdict.h"
#include "sources/os/os_events.h"

namespace xsigma::detail::live {
namespace {

using namespace std::chrono_literals;
using format::word;

// A span that closes this soon after its limit is reported whole, and not as still open.
constexpr std::int64_t grace_ns = 50'000'000;
constexpr std::int64_t history_ns = 500'000'000;
constexpr std::size_t usual_calls = 15;
constexpr std::size_t slow_calls_kept = 256;
constexpr std::int64_t most_pieces = 2000;  // of one call, whose stalls are looked up
constexpr std::size_t longest_printed_arguments = 200;
constexpr std::size_t most_queued = 16384;

// Ticks as the capture's time, by the counter's mean rate since this was made.
class live_clock {
public:
    void update(std::int64_t offset_ns) noexcept {
        do {
            now_ = take_snapshot();
        } while (now_.ns < first_.ns + 100'000);
        offset_ns_ = offset_ns;
        rate_ = static_cast<double>(now_.ns - first_.ns) /
                static_cast<double>(now_.ticks - first_.ticks);
    }
    std::uint64_t now() const noexcept { return now_.ticks; }
    std::int64_t from_monotonic(std::int64_t ns) const noexcept { return ns + offset_ns_; }
    std::int64_t time_of(std::uint64_t ticks) const noexcept {
        const auto ago = static_cast<double>(static_cast<std::int64_t>(now_.ticks - ticks));
        return from_monotonic(now_.ns) - static_cast<std::int64_t>(ago * rate_);
    }
    double ticks_per_ns() const noexcept { return 1 / rate_; }
    std::uint64_t ticks_in(std::int64_t ns) const noexcept {
        return static_cast<std::uint64_t>(std::min(static_cast<double>(ns) / rate_, 9e18));
    }

private:
    format::snapshot first_ = take_snapshot();
    format::snapshot now_{};
    std::int64_t offset_ns_ = 0;
    double rate_ = 1;
};

struct watch {
    alert_rule rule;
    call_tracker calls;
    std::deque<call_times> usual;
    std::deque<call> slow;  // the latest, one of which may have made another's batch long
};

struct far_end {
    std::uint64_t position;
    std::uint64_t ticks;
    std::int64_t tid;
};

// What lasts for one recording.
struct outputs {
    explicit outputs(std::string capture) : saver(std::move(capture)) {}

    spike_saver saver;
    os::worker printer{"optix-alerts"};
};

// Never destroyed, because other threads may still probe while the process exits.
struct state {
    // Guards all but `out`. The tap takes it, so nothing may be recorded under it.
    std::mutex mutex;
    std::map<std::uint64_t, watch> watches;
    std::uint64_t rules_added = 0;
    std::atomic<bool> watching{false};
    live_clock clock;
    stall_history history;
    work_history work;
    // Ends whose begin is in another chunk, which the tap may show later: of this tick and the
    // last.
    std::vector<far_end> far_ends, older_far_ends;
    std::deque<std::optional<alert>> queue;
    std::condition_variable queued;
    std::atomic<std::uint64_t> dropped{0};

    std::mutex check_mutex;
    std::optional<outputs> out;

    static state& get() {
        static state* const instance = made = new state;
        return *instance;
    }

    static inline std::atomic<state*> made{nullptr};
};

// A fork handler must not be added under the session's lock, which a fork waits for.
[[maybe_unused]] const bool loaded = [] {
    platform::at_fork(nullptr, nullptr, [] {
        if (state* const inherited = state::made) new (inherited) state;
    });
    return true;
}();

// A chunk's times make sense only from its start, so it is walked from there, and the records that
// were seen before are passed over.
struct visitor {
    state& all;
    const name_table& names;
    const format::chunk_header& header;
    std::size_t seen;
    std::size_t count = 0;
    std::string_view unnumbered = {};  // the name of the next record, if its number is 0

    format::word_reader args{nullptr, 0};  // of the next record
    std::uint64_t task = 0;

    void begin(std::uint64_t position, std::uint32_t name, std::uint64_t ticks) {
        const format::word_reader own = std::exchange(args, {nullptr, 0});
        if (count++ < seen) return;
        const std::string_view text = name != 0 ? names.get(name).name : unnumbered;
        const stretch where{header.tid, task, ticks, 0};
        all.work.begin(position, where);
        for (auto& [id, each] : all.watches) each.calls.begin(position, text, where, own);
    }
    void end(std::uint64_t position, std::uint64_t ticks) {
        if (count++ < seen) return;
        for (auto& [id, each] : all.watches) each.calls.end(position, ticks, header.tid);
        all.work.end(position, ticks);
        if (position / format::positions_per_chunk != header.serial)
            all.far_ends.push_back({position, ticks, header.tid});
    }
    void extended(format::record_type type, std::uint64_t ticks, format::record_reader words) {
        args = {nullptr, 0};
        if (type == format::record_type::arguments) args = words;
        if (type == format::record_type::task) task = words.next();
        if (count++ < seen) return;
        all.work.extended(type, words, {header.tid, task, ticks, 0}, all.clock.ticks_per_ns());
        if (type == format::record_type::late_arguments) {
            const std::uint64_t position = words.next();
            for (auto& [id, each] : all.watches) each.calls.add_arguments(position, words);
        }
        if (type == format::record_type::name) {
            words.next();
            words.text();
            unnumbered = words.text();
        }
        if (type != format::record_type::stall) return;
        const auto cause = static_cast<stall_cause>(words.next());
        const std::int64_t tid = words.integer();
        all.history.add(tid, {cause, words.integer(), words.integer(), words.integer()});
    }
};

void take_words(const name_table& names, const format::chunk_header& header, const word* words,
                std::uint32_t from, std::uint32_t to) noexcept {
    state& all = state::get();
    if (!all.watching) return;
    const std::lock_guard<std::mutex> lock(all.mutex);
    visitor earlier{all, names, header, SIZE_MAX};
    try {
        format::visit_records(header, words, from, earlier);
        format::visit_records(header, words, to, visitor{all, names, header, earlier.count});
    } catch (const std::bad_alloc&) {
        ++all.dropped;
    }
}

std::string in_milliseconds(std::int64_t ns) {
    char text[40];
    const auto us = static_cast<long long>(ns / 1000);
    std::snprintf(text, sizeof text, "%lld.%03lld ms", us / 1000, us % 1000);
    return text;
}

std::string describe(const alert_rule& rule, const alert& event) {
    std::string line = "optix: alert: " + rule.name +
                       (event.open ? " is still open after " : " took ") +
                       in_milliseconds(event.duration_ns) + "; cause: " + event.cause;
    if (event.args.size() > longest_printed_arguments) {
        line += "; " + valid_utf8(event.args.substr(0, longest_printed_arguments)) + "...";
    } else if (event.args != "{}") {
        line += "; " + event.args;
    }
    if (!event.saved.empty()) line += "; saving " + event.saved;
    std::replace_if(line.begin(), line.end(), [](unsigned char byte) { return byte < ' '; }, '?');
    return line + "\n";
}

struct found_call {
    std::uint64_t rule;
    call which;
    bool slow;
    bool open = false;
    call_work work = {};
};

std::vector<found_call> find_calls(state& all, capture& from, std::int64_t grace) {
    {
        const std::lock_guard<std::mutex> lock(all.mutex);
        all.clock.update(from.file.epoch_offset_ns());
    }
    from.poll_tap();
    const std::lock_guard<std::mutex> lock(all.mutex);
    std::vector<found_call> found;
    const std::uint64_t now = all.clock.now();
    for (auto& [id, each] : all.watches) {
        for (const auto* ends : {&all.older_far_ends, &all.far_ends}) {
            for (const far_end& end : *ends) each.calls.end(end.position, end.ticks, end.tid);
        }
        each.calls.limit = all.clock.ticks_in(each.rule.limit_ns);
        const std::uint64_t timeout = each.calls.limit + all.clock.ticks_in(grace);
        if (const auto usual = each.calls.take_usual()) found.push_back({id, *usual, false});
        for (const call& slow : each.calls.take_slow(now - std::min(timeout, now)))
            found.push_back({id, slow, true});
        all.dropped += each.calls.take_dropped();
    }
    for (const far_end& end : all.far_ends) all.work.end(end.position, end.ticks);
    all.older_far_ends = std::exchange(all.far_ends, {});
    for (found_call& each : found) {
        each.open = each.which.end == 0;
        if (each.open) each.which.end = now;
        each.work = all.work.of(each.which);
        if (!each.slow) continue;
        auto& slow = all.watches.at(each.rule).slow;
        if (slow.size() == slow_calls_kept) slow.pop_front();
        slow.push_back(each.which);
    }
    return found;
}

call_times times_of(const state& all, const found_call& found) {
    const call& which = found.which;
    const std::int64_t duration = all.clock.time_of(which.end) - all.clock.time_of(which.begin);
    call_times times = add_up(which, found.work, duration, [&](const stretch& piece) {
        const std::int64_t start = all.clock.time_of(piece.begin),
                           end = all.clock.time_of(piece.end);
        if (end - start < duration / most_pieces) return parts{end - start};
        const std::int64_t collecting = os::collecting_since(piece.tid);
        return all.history.split(piece.tid, start, end,
                                 collecting != 0 ? all.clock.from_monotonic(collecting) : 0);
    });
    times.sizes = which.args.sizes();
    return times;
}

// The largest_ratio() among the calls that shared a batch with this one.
double ratio_of_others(const watch& watched, const call_work& work) {
    double largest = 1;
    const auto consider = [&](const call& other) {
        const auto took_ticket = [&](const stretch& at) {
            return at.tid == other.tid && at.task == other.task && at.begin >= other.begin &&
                   (other.end == 0 || at.begin <= other.end);
        };
        if (std::any_of(work.others.begin(), work.others.end(), took_ticket))
            largest = std::max(largest, largest_ratio(other.args.sizes(), watched.usual));
    };
    if (work.others.empty()) return largest;
    for (const call& other : watched.slow) consider(other);
    for (const auto& [position, other] : watched.calls.open()) consider(other);
    return largest;
}

void deliver(state& all, outputs& out, const found_call& found) {
    const auto entry = all.watches.find(found.rule);
    if (entry == all.watches.end()) return;
    auto& [rule, calls, usual, slow] = entry->second;
    const call& which = found.which;
    call_times times = times_of(all, found);
    if (!found.slow) {
        if (usual.size() == usual_calls) usual.pop_front();
        usual.push_back(std::move(times));
        return;
    }
    const std::int64_t start = all.clock.time_of(which.begin);
    alert event{found.rule, which.tid, start, all.clock.time_of(which.end) - start,
                found.open, {},        {},    which.args.json()};
    event.cause =
        cause_of(times, usual, ratio_of_others(entry->second, found.work), os::sees_waiting());
    if (!rule.folder.empty()) event.saved = out.saver.save(rule, event);
    if (rule.printed) {
        if (out.printer.add([line = describe(rule, event)] { platform::write_error(line); }))
            return;
    } else if (all.queue.size() < most_queued) {
        all.queue.emplace_back(std::move(event));
        all.queued.notify_all();
        return;
    }
    ++all.dropped;
}

void check(std::int64_t grace) {
    state& all = state::get();
    if (!all.watching) return;
    const std::lock_guard<std::mutex> checking(all.check_mutex);
    const auto current = recording::current();
    if (!current || !all.out) return;
    const std::vector<found_call> found = find_calls(all, *current, grace);

    // The stalls of these calls may still be in the kernel's buffers.
    std::map<std::int64_t, bool> still_open;
    for (const found_call& each : found) {
        if (!each.slow && each.which.task == 0 && each.work.own.empty()) continue;
        still_open[each.which.tid] |= each.open;
        for (const auto* stretches : {&each.work.own, &each.work.shared}) {
            for (const stretch& piece : *stretches) still_open[piece.tid] |= each.open;
        }
    }
    for (const auto& [tid, open] : still_open) os::catch_up(tid, open);
    if (!still_open.empty()) current->poll_tap();

    const std::lock_guard<std::mutex> lock(all.mutex);
    for (const found_call& each : found) deliver(all, *all.out, each);
    std::uint64_t needed = all.clock.now();
    for (const auto& [id, each] : all.watches) needed = std::min(needed, each.calls.earliest());
    all.history.forget_before(all.clock.time_of(needed) - history_ns);
    all.work.forget_before(needed - std::min(needed, all.clock.ticks_in(history_ns)));
}

class alert_source final : public source {
public:
    explicit alert_source(const settings& options) {
        state& all = state::get();
        {
            const std::scoped_lock lock(all.check_mutex, all.mutex);
            all.out.emplace(capture_path_);
            all.history = {};
            all.work = {};
            for (auto& [id, each] : all.watches) each.calls.forget();
        }
        if (all.watching) start_reading();
        for (const std::string& text : setting_list(options, "alert")) {
            const std::size_t equals = text.rfind('=');
            alert_rule rule;
            rule.name = text.substr(0, equals);
            rule.limit_ns = std::strtoll(text.c_str() + equals + 1, nullptr, 10);
            rule.folder = setting(options, "alert_save");
            rule.printed = true;
            own_rules_.push_back(add_alert(std::move(rule)));
        }
    }

    static void start_reading() {
        if (const auto current = recording::current()) {
            current->set_tap(
                [&names = current->names()](const auto&... chunk) { take_words(names, chunk...); });
        }
    }

    void tick() override { check(grace_ns); }

    std::chrono::milliseconds tick_interval() const override {
        return state::get().watching ? 10ms : longest_tick_interval;
    }

    void stop() override {
        check(0);
        for (const std::uint64_t rule : own_rules_) remove_alert(rule);
        state& all = state::get();
        const std::lock_guard<std::mutex> lock(all.check_mutex);
        if (all.out) {
            all.out->printer.finish(1s);
            all.out->saver.finish();
        }
        all.out.reset();
        if (const std::uint64_t dropped = all.dropped.exchange(0)) {
            warn(std::to_string(dropped) +
                 " alerts came too fast to be delivered; give the alert a higher limit");
        }
    }

private:
    const std::string capture_path_ = capture_path();
    std::vector<std::uint64_t> own_rules_;
};

}  // namespace

std::uint64_t add_alert(alert_rule rule) {
    state& all = state::get();
    std::uint64_t id = 0;
    {
        const std::lock_guard<std::mutex> lock(all.mutex);
        live_clock fresh = all.clock;
        fresh.update(0);
        if (!all.watching) all.clock = fresh;  // records may come before the first check
        call_tracker calls(rule.name, fresh.now());
        calls.limit = fresh.ticks_in(rule.limit_ns);
        id = ++all.rules_added;
        all.watches.emplace(id, watch{std::move(rule), std::move(calls), {}, {}});
        all.watching = true;
    }
    alert_source::start_reading();
    return id;
}

void remove_alert(std::uint64_t rule) {
    state& all = state::get();
    const std::lock_guard<std::mutex> lock(all.mutex);
    all.watches.erase(rule);
    all.watching = !all.watches.empty();
}

void flush_alerts() { check(0); }

std::optional<alert> next_alert() {
    state& all = state::get();
    std::unique_lock<std::mutex> lock(all.mutex);
    all.queued.wait(lock, [&] { return !all.queue.empty(); });
    std::optional<alert> next = std::move(all.queue.front());
    all.queue.pop_front();
    return next;
}

void end_alerts() {
    state& all = state::get();
    const std::lock_guard<std::mutex> lock(all.mutex);
    all.queue.emplace_back();
    all.queued.notify_all();
}

std::unique_ptr<source> start_alerts(const settings& options) {
    return std::make_unique<alert_source>(options);
}

}  // namespace xsigma::detail::live
