// PyTorch's operators, as tasks of its ITT domain, from every thread.
//
// PyTorch makes those tasks in an observer that emit_itt() adds to one thread, that only the same
// thread can remove, and that sends nothing if torch was loaded before the collector was named. So
// we add an observer of our own to the list that all threads share. optix._record.torch_ops finds
// the three functions that this needs, and checks the layouts below against torch's own header.
#include <memory>
#include <new>

#include "collector.h"

namespace xsigma::detail::collector {
namespace {

// Stands for at::ObserverContext, of which torch knows only the virtual destructor. An operator
// may end on another thread, so its begin goes with it.
struct observed {
    explicit observed(token position) noexcept : begin(position) {}
    virtual ~observed() = default;
    token begin;
};

// Stands for at::RecordFunctionCallback. The flags are one for each scope, then three that stay
// false; torch reads no further than its own size.
struct observer {
    std::unique_ptr<observed> (*start)(const void* record);
    void (*end)(const void* record, observed* context);
    double probability = 1;
    bool flags[40] = {};
};

using add_function = std::uint64_t (*)(observer);
using name_function = const char* (*)(const void* record);

name_function name_of = nullptr;

template <bool is_annotation>
std::unique_ptr<observed> start(const void* record) noexcept {
    if (!wanted(torch_domain)) return nullptr;
    const std::string_view name = text_of(name_of(record));
    const token begin =
        begin_span(is_annotation ? label{name} : task_label(torch_domain, name), {});
    return std::unique_ptr<observed>(begin != 0 ? new (std::nothrow) observed(begin) : nullptr);
}

void end(const void* /*record*/, observed* context) noexcept {
    if (context != nullptr) end_span(context->begin);
}

}  // namespace

// Observes the scopes whose bits are set: as operators, or as what record_function() makes. Returns
// the handle for at::removeCallback.
XSIGMA_ITT_EXPORT std::uint64_t xsigma_itt_observe_torch(add_function add, name_function name,
                                                         std::uint32_t scopes,
                                                         bool annotations) noexcept {
    name_of = name;
    observer made{annotations ? start<true> : start<false>, end};
    for (int scope = 0; scope < 32; ++scope) made.flags[scope] = (scopes >> scope & 1) != 0;
    try {
        return add(made);
    } catch (const std::exception&) {
        return 0;
    }
}

}  // namespace xsigma::detail::collector
