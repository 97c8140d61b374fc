// ITT's counters change by steps or are set; a capture holds the value after each change.
#include <cstring>

#include "collector.h"

namespace xsigma::detail::collector {
namespace {

template <typename T>
double read_as(const void* memory) noexcept {
    T value{};
    std::memcpy(&value, memory, sizeof value);
    return static_cast<double>(value);
}

double read_value(int type, const void* memory) noexcept {
    switch (type) {
        case __itt_metadata_s64:
            return read_as<std::int64_t>(memory);
        case __itt_metadata_u32:
            return read_as<std::uint32_t>(memory);
        case __itt_metadata_s32:
            return read_as<std::int32_t>(memory);
        case __itt_metadata_u16:
            return read_as<std::uint16_t>(memory);
        case __itt_metadata_s16:
            return read_as<std::int16_t>(memory);
        case __itt_metadata_float:
            return read_as<float>(memory);
        case __itt_metadata_double:
            return read_as<double>(memory);
        default:
            return read_as<std::uint64_t>(memory);
    }
}

void record(const counter_state& counter, double value, moment when) noexcept {
    const std::string_view domain = text_of(counter.info.domainA);
    if (wanted(domain)) record_counter_at({counter.info.nameA, domain}, value, capture_time(when));
}

}  // namespace

counter_state* state_of(__itt_counter counter) noexcept {
    const auto* info = reinterpret_cast<const __itt_counter_info_t*>(counter);
    if (info == nullptr) return nullptr;
    return make_counter(text_of(info->nameA), text_of(info->domainA), info->type);
}

void add_to_counter(counter_state* counter, double change) noexcept {
    if (counter == nullptr) return;
    double before = counter->value;
    while (!counter->value.compare_exchange_weak(before, before + change)) {
    }
    record(*counter, before + change, right_now);
}

void set_counter(counter_state* counter, const void* value, moment when) noexcept {
    if (counter == nullptr || value == nullptr) return;
    const double number = read_value(counter->info.type, value);
    counter->value = number;
    record(*counter, number, when);
}

}  // namespace xsigma::detail::collector
