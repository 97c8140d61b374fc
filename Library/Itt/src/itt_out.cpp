#include "itt_out.h"

#if defined(XSIGMA_HAS_ITTAPI)

#include <ittnotify.h>

#include <atomic>
#include <cstdlib>
#include <new>
#include <string>

#include "recorder/thread_log.h"

namespace xsigma::detail::itt {
namespace {

__itt_domain* domain = nullptr;
std::atomic<__itt_string_handle*> handles[format::max_names];

// ITT finds a string by walking a list, so handles are kept by name.
__itt_string_handle* handle_of(std::string_view text, std::uint32_t name) noexcept {
    if (auto* known = handles[name].load(std::memory_order_acquire)) return known;
    try {
#if defined(_WIN32)
        auto* handle = __itt_string_handle_createA(std::string(text).c_str());
#else
        auto* handle = __itt_string_handle_create(std::string(text).c_str());
#endif
        if (name != 0) handles[name].store(handle, std::memory_order_release);
        return handle;
    } catch (const std::bad_alloc&) {
        return nullptr;
    }
}

bool load_collector() noexcept {
    // Asking for the state loads the collector. That comes first, because a load that fails frees
    // the domains made before it.
    if (__itt_get_collection_state() == __itt_collection_init_successful) {
#if defined(_WIN32)
        domain = __itt_domain_createA("optix");
#else
        domain = __itt_domain_create("optix");
#endif
    }
    if (domain == nullptr || domain->flags == 0 || __itt_task_begin_ptr == nullptr) {
        listeners &= ~std::uint32_t{to_itt};
        return false;
    }
    __itt_frame_begin_v3(domain, nullptr);
    return true;
}

// Collectors are named in the environment. Loading one waits for the first event, and without one
// the probes never come here.
const bool collector_named = []() noexcept {
    const char* path =
        std::getenv(sizeof(void*) == 8 ? "INTEL_LIBITTNOTIFY64" : "INTEL_LIBITTNOTIFY32");
    if (path == nullptr || *path == '\0') return false;
    listeners |= to_itt;
    return true;
}();

}  // namespace

bool built() noexcept { return true; }

bool attached() noexcept {
    if (!collector_named) return false;
    static const bool loaded = load_collector();
    return loaded;
}

void begin(std::string_view text, std::uint32_t name) noexcept {
    __itt_task_begin(domain, __itt_null, __itt_null, handle_of(text, name));
}

void end() noexcept { __itt_task_end(domain); }

bool takes_overlapped() noexcept { return __itt_task_begin_overlapped_ptr != nullptr; }

void begin_overlapped(std::string_view text, std::uint32_t name, std::uint64_t id) noexcept {
    __itt_task_begin_overlapped(domain, __itt_id_make(domain, id), __itt_null,
                                handle_of(text, name));
}

void end_overlapped(std::uint64_t id) noexcept {
    __itt_task_end_overlapped(domain, __itt_id_make(domain, id));
}

void mark(std::string_view text, std::uint32_t name) noexcept {
    __itt_marker(domain, __itt_null, handle_of(text, name), __itt_scope_track);
}

void step() noexcept {
    __itt_frame_end_v3(domain, nullptr);
    __itt_frame_begin_v3(domain, nullptr);
}

void pause() noexcept { __itt_pause(); }
void resume() noexcept { __itt_resume(); }

}  // namespace xsigma::detail::itt

#else

// Without ittapi no collector can attach, so there is nothing to send.
namespace xsigma::detail::itt {

bool built() noexcept { return false; }
bool attached() noexcept { return false; }
void begin(std::string_view, std::uint32_t) noexcept {}
void end() noexcept {}
bool takes_overlapped() noexcept { return false; }
void begin_overlapped(std::string_view, std::uint32_t, std::uint64_t) noexcept {}
void end_overlapped(std::uint64_t) noexcept {}
void mark(std::string_view, std::uint32_t) noexcept {}
void step() noexcept {}
void pause() noexcept {}
void resume() noexcept {}

}  // namespace xsigma::detail::itt

#endif
