// Domains, strings and counters, one of each name for all copies of ITT in the process.
#include <cstring>
#include <functional>
#include <new>

#include "collector.h"

namespace xsigma::detail::collector {
namespace {

// Libraries ask for a name's handle at every task, so finding one takes no lock. Entries are only
// ever added.
template <typename Handle, std::size_t bucket_count>
class handle_table {
public:
    // `fill` is given a zeroed handle and a lasting copy of the name.
    template <typename Matches, typename Fill>
    Handle* get(std::string_view name, Matches matches, Fill fill) noexcept {
        auto& bucket = buckets_[std::hash<std::string_view>()(name) % bucket_count];
        entry* made = nullptr;
        entry* first = bucket.load(std::memory_order_acquire);
        do {
            for (entry* known = first; known != nullptr; known = known->next) {
                if (known->name == name && matches(known->handle)) {
                    ::operator delete(made);
                    return &known->handle;
                }
            }
            if (made == nullptr) {
                void* memory = ::operator new(sizeof(entry) + name.size() + 1, std::nothrow);
                if (memory == nullptr) return nullptr;
                made = new (memory) entry{};
                char* text = static_cast<char*>(memory) + sizeof(entry);
                text[name.copy(text, name.size())] = '\0';
                made->name = {text, name.size()};
                fill(made->handle, text);
            }
            made->next = first;
        } while (!bucket.compare_exchange_weak(first, made, std::memory_order_acq_rel));
        return &made->handle;
    }

private:
    struct entry {
        Handle handle;
        std::string_view name;
        entry* next;
    };

    std::atomic<entry*> buckets_[bucket_count];
};

handle_table<__itt_domain, 256> domains;
handle_table<__itt_string_handle, 65536> strings;
handle_table<counter_state, 1024> counters;

constexpr auto any = [](const auto& /*handle*/) { return true; };

}  // namespace

__itt_domain* make_domain(std::string_view name) noexcept {
    return domains.get(name, any, [&](__itt_domain& domain, const char* text) {
        domain.flags = name == own_domain ? 0 : 1;
        domain.nameA = text;
    });
}

__itt_string_handle* make_string(std::string_view text) noexcept {
    return strings.get(text, any,
                       [](__itt_string_handle& string, const char* kept) { string.strA = kept; });
}

counter_state* make_counter(std::string_view name, std::string_view domain, int type) noexcept {
    return counters.get(
        name,
        [&](const counter_state& known) {
            return known.info.type == type && text_of(known.info.domainA) == domain;
        },
        [&](counter_state& counter, const char* text) {
            counter.info.nameA = text;
            counter.info.domainA = text_of(make_string(domain)).data();
            counter.info.type = type;
        });
}

}  // namespace xsigma::detail::collector
