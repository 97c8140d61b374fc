#include "sources/alerts/verdict.h"

#include <algorithm>
#include <iterator>
#include <numeric>

namespace xsigma::detail::live {
namespace {

constexpr double contention = 6;
constexpr std::int64_t clear_growth_ns = 1'000'000;
constexpr double clear_lead = 2;
constexpr std::int64_t mostly = 10;  // a call was seen if it is this many times its unobserved time

// Gives out each moment of a call once, so that work in parallel is not counted twice.
class unclaimed {
public:
    explicit unclaimed(const stretch& call) : free_{{call.begin, call.end}} {}

    // What ended last is what the call waited for.
    template <typename Take>
    void claim(std::vector<stretch> wanted, Take take) {
        std::sort(wanted.begin(), wanted.end(),
                  [](const stretch& a, const stretch& b) { return a.end > b.end; });
        for (const stretch& each : wanted) {
            auto next = free_.lower_bound(each.end);
            while (next != free_.begin() && std::prev(next)->second > each.begin) {
                const auto [begin, end] = *std::prev(next);
                next = free_.erase(std::prev(next));
                take({each.tid, each.task, std::max(begin, each.begin), std::min(end, each.end)});
                if (each.end < end) next = free_.emplace(each.end, end).first;
                if (begin < each.begin) next = free_.emplace(begin, each.begin).first;
            }
        }
    }

private:
    std::map<std::uint64_t, std::uint64_t> free_;
};

std::int64_t on_cpu(const parts& each) noexcept {
    return each[part::compute] + each[part::page_faults] + each[part::gc];
}

std::int64_t total(const parts& each) noexcept {
    return std::accumulate(each.begin(), each.begin() + part::profiler, std::int64_t{0});
}

// The calls that were seen, or all if none was.
std::deque<call_times> seen(const std::deque<call_times>& calls) {
    std::deque<call_times> found;
    std::copy_if(calls.begin(), calls.end(), std::back_inserter(found), [](const call_times& each) {
        return mostly * each.own[part::unobserved] <= total(each.own);
    });
    return found.empty() ? calls : found;
}

// Whether the unobserved time, were it the runner-up's, would put that part in the lead.
bool in_doubt(parts grown) {
    std::sort(grown.begin(), grown.begin() + part::unobserved, std::greater<>());
    return grown[0] - grown[1] < grown[part::unobserved];
}

template <typename Value>
auto median(const std::deque<call_times>& usual, Value value) {
    std::vector<decltype(value(usual.front()))> values;
    values.reserve(usual.size());
    for (const call_times& each : usual) values.push_back(value(each));
    std::sort(values.begin(), values.end());
    return values.empty() ? 0 : values[(values.size() - 1) / 2];
}

}  // namespace

call_times add_up(const call& which, const call_work& work, std::int64_t duration_ns,
                  const splitter& split) {
    call_times times;
    times.unwatched = which.interleaved || (which.task != 0 && !work.watched);
    const bool on_thread = !which.moved && (which.task == 0 || times.unwatched);
    parts elsewhere{};
    unclaimed time(which);
    for (const auto* stretches : {&work.own, &work.shared}) {
        time.claim(*stretches, [&](const stretch& piece) {
            if (on_thread && piece.tid == which.tid) return;
            parts found = split(piece);
            // A thread has waited for another's work only if it was blocked meanwhile.
            if (on_thread) {
                const parts own = split({which.tid, 0, piece.begin, piece.end});
                const double share =
                    static_cast<double>(own[part::blocked]) / static_cast<double>(total(own) + 1);
                for (std::int64_t& each : found)
                    each = static_cast<std::int64_t>(share * static_cast<double>(each));
            }
            for (std::size_t i = 0; i < found.size(); ++i) elsewhere[i] += found[i];
            if (stretches == &work.shared)
                times.shared += found[part::compute] + found[part::page_faults];
        });
    }
    time.claim(work.ready, [&](const stretch& piece) {
        const parts holder = split(piece);
        times.holder_preempted += holder[part::preempted];
        times.holder_cpu += on_cpu(holder);
    });
    if (on_thread) times.own = split(which);
    for (std::size_t i = 0; i < elsewhere.size(); ++i) times.own[i] += elsewhere[i];
    times.own[which.moved ? part::unobserved : part::blocked] += duration_ns - total(times.own);
    times.holder_preempted = std::min(times.holder_preempted, times.own[part::blocked]);
    return times;
}

double largest_ratio(const std::map<std::string, double>& sizes,
                     const std::deque<call_times>& usual) {
    double largest = 1;
    for (const auto& size : sizes) {
        const double typical = median(usual, [&](const call_times& each) {
            const auto found = each.sizes.find(size.first);
            return found != each.sizes.end() ? found->second : 0;
        });
        if (typical > 0) largest = std::max(largest, size.second / typical);
    }
    return largest;
}

const char* cause_of(const call_times& slow, const std::deque<call_times>& recent,
                     double others_ratio, bool sees_waiting) {
    const std::deque<call_times> usual = seen(recent);
    parts typical{}, grown{};
    for (std::size_t i = 0; i < grown.size(); ++i) {
        typical[i] = median(usual, [&](const call_times& each) { return each.own[i]; });
        grown[i] = slow.own[i] - typical[i];
    }
    const auto usually = [&](std::int64_t call_times::* member) {
        return median(usual, [&](const call_times& each) { return each.*member; });
    };
    const std::int64_t holder = slow.holder_preempted - usually(&call_times::holder_preempted);
    grown[part::blocked] -= holder;
    grown[part::preempted] += holder;

    // Preemption that comes with the extra work, on a host as busy as this one, is no cause.
    double preempted = 0, ran = 1;
    for (const call_times& each : usual) {
        preempted += static_cast<double>(each.own[part::preempted]);
        ran += static_cast<double>(on_cpu(each.own));
    }
    const std::int64_t usual_work = on_cpu(typical) + usually(&call_times::holder_cpu);
    const std::int64_t work =
        std::max<std::int64_t>(on_cpu(slow.own) + slow.holder_cpu - usual_work, 0);
    // With no usual call, none of the work is known to be extra.
    const bool clear = !usual.empty() && work >= std::max(clear_growth_ns, 2 * usual_work);
    const double factor =
        static_cast<double>(work) / static_cast<double>(std::max(usual_work, clear_growth_ns));
    const double excused = std::max(2 * preempted / ran, clear ? std::max(contention, factor) : 0) *
                           static_cast<double>(work);
    grown[part::preempted] -= static_cast<std::int64_t>(
        std::min(excused, std::max(static_cast<double>(grown[part::preempted]), 0.0)));

    const auto most = static_cast<std::size_t>(
        std::max_element(grown.begin(), grown.begin() + part::profiler) - grown.begin());
    if (most != part::preempted && grown[part::profiler] > 0 &&
        2 * grown[part::profiler] >= grown[most])
        return "unknown";
    if (in_doubt(grown)) return "unknown";
    if (most == part::compute && (slow.unwatched || !sees_waiting)) return "unknown";
    // In a batch that another call's input made long, it has only waited.
    const std::int64_t usual_share = usually(&call_times::shared);
    if ((most == part::compute || most == part::page_faults) && usual_share > 0 &&
        2 * (slow.shared - usual_share) >= grown[most] &&
        others_ratio >= clear_lead * largest_ratio(slow.sizes, usual) &&
        others_ratio * others_ratio * static_cast<double>(usual_share) >=
            static_cast<double>(slow.shared)) {
        return "blocked";
    }
    constexpr const char* names[] = {"compute",     "preempted", "blocked",
                                     "page_faults", "gc",        "unknown"};
    return names[most];
}

}  // namespace xsigma::detail::live
