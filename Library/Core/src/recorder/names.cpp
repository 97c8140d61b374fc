#include "recorder/names.h"

#include <atomic>
#include <cstring>
#include <functional>
#include <new>

namespace xsigma::detail::names {
namespace {

// Open addressing, at most half full. Entries are only ever added, and never freed, so readers
// need no lock. Pages of these arrays that no name has touched cost no memory.
constexpr std::size_t bucket_count = 2 * format::max_names;
std::atomic<std::uint32_t> buckets[bucket_count];
const label* entries[format::max_names];
std::atomic<std::uint32_t> entry_count{0};
std::atomic<std::size_t> bytes_used{0};
std::mutex table_mutex;

// The bucket that holds the label, or the empty one where it belongs; `name` is what it holds.
std::size_t probe(const label& what, std::uint32_t& name) noexcept {
    for (std::size_t bucket = std::hash<std::string_view>()(what.name);; ++bucket) {
        bucket %= bucket_count;
        name = buckets[bucket].load(std::memory_order_acquire);
        if (name == 0) return bucket;
        const label& entry = *entries[name];
        if (entry.name == what.name && entry.category == what.category && entry.kind == what.kind) {
            return bucket;
        }
    }
}

std::string_view copy_to(char* memory, std::string_view text) noexcept {
    if (!text.empty()) std::memcpy(memory, text.data(), text.size());
    return {memory, text.size()};
}

}  // namespace

std::uint32_t find(const label& what) noexcept {
    std::uint32_t name = 0;
    probe(what, name);
    return name;
}

std::uint32_t add(const label& what, std::size_t limit) noexcept {
    const std::size_t size = sizeof(label) + what.name.size() + what.category.size();
    // What a name takes in a capture, where it is a chunk of its own, is the larger cost.
    const std::size_t cost = size + sizeof(format::chunk_header);
    const auto full = [&] { return count() + 1 >= format::max_names || bytes_used + cost > limit; };
    if (full()) return 0;

    const std::lock_guard<std::mutex> lock(table_mutex);
    std::uint32_t name = 0;
    const std::size_t bucket = probe(what, name);
    if (name != 0 || full()) return name;
    auto* memory = static_cast<char*>(::operator new(size, std::nothrow));
    if (memory == nullptr) return 0;
    char* text = memory + sizeof(label);
    name = count() + 1;
    entries[name] = new (memory)
        label{copy_to(text, what.name), copy_to(text + what.name.size(), what.category), what.kind};
    bytes_used += cost;
    entry_count.store(name, std::memory_order_release);
    buckets[bucket].store(name, std::memory_order_release);
    return name;
}

std::uint32_t count() noexcept { return entry_count.load(std::memory_order_acquire); }

label get(std::uint32_t name) noexcept { return *entries[name]; }

std::mutex& mutex() noexcept { return table_mutex; }

}  // namespace xsigma::detail::names
