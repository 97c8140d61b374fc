// Spans, marks, counters and steps. They may be used on any thread, recording or not.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <type_traits>

#include <xsigma/export.h>

namespace xsigma {
namespace detail {

// The values are part of the capture format.
enum class value_type : std::uint8_t { null, boolean, integer, real, text, json };

struct argument {
    std::string_view name;
    value_type type = value_type::null;
    std::int64_t integer = 0;
    double real = 0;
    std::string_view text;

    argument() = default;

    template <typename T>
    argument(std::string_view key, const T& value) noexcept : name(key) {
        if constexpr (std::is_same_v<T, bool>) {
            type = value_type::boolean;
            integer = value ? 1 : 0;
        } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
            type = value_type::integer;
            integer = static_cast<std::int64_t>(value);
        } else if constexpr (std::is_floating_point_v<T>) {
            type = value_type::real;
            real = static_cast<double>(value);
        } else {
            if constexpr (std::is_pointer_v<T>) {
                if (value == nullptr) return;
            }
            type = value_type::text;
            text = value;
        }
    }
};

using arguments = std::initializer_list<argument>;

// Identifies a span's begin to its end. Zero means that the begin went nowhere.
using token = std::uint64_t;

// A call site. It is constant-initialised, so reaching it needs no guard.
struct site {
    std::atomic<const char*> text{nullptr};
    std::atomic<std::uint32_t> name{0};
};

// Nonzero while a recording or an ITT collector wants events.
XSIGMA_API extern std::atomic<std::uint32_t> listeners;

inline bool active() noexcept { return listeners.load(std::memory_order_relaxed) != 0; }

XSIGMA_API token begin_at(site& where, const char* literal) noexcept;
XSIGMA_API token begin_named(std::string_view name, arguments args) noexcept;
XSIGMA_API void end_span(token begin) noexcept;

class scope {
public:
    template <typename Name>
    scope(site& where, Name&& name) noexcept {
        if (!active()) return;
        // Only a constant array can be cached at the site: any other name may change.
        using type = std::remove_reference_t<Name>;
        if constexpr (std::is_array_v<type> && std::is_const_v<type>) {
            begin_ = begin_at(where, name);
        } else {
            open(name, {});
        }
    }

    template <typename Name>
    scope(site& /*where*/, const Name& name, arguments args) noexcept {
        if (active()) open(name, args);
    }

    ~scope() {
        if (begin_ != 0) end_span(begin_);
    }

    scope(const scope&) = delete;
    scope& operator=(const scope&) = delete;

private:
    template <typename Name>
    void open(const Name& name, arguments args) noexcept {
        begin_ = begin_named(argument({}, name).text, args);
    }

    token begin_ = 0;
};

}  // namespace detail

// An instant, as in mark("flush") or mark("flush", {{"rows", n}}).
XSIGMA_API void mark(std::string_view name, detail::arguments args = {}) noexcept;

// The value that a quantity has from now on.
XSIGMA_API void counter(std::string_view name, double value) noexcept;

// Ends one iteration of the program's main loop, and begins the next.
XSIGMA_API void step() noexcept;

}  // namespace xsigma

#define XSIGMA_DETAIL_JOIN2(a, b) a##b
#define XSIGMA_DETAIL_JOIN(a, b) XSIGMA_DETAIL_JOIN2(a, b)
#define XSIGMA_DETAIL_SCOPE(n, ...)                                     \
    static ::xsigma::detail::site XSIGMA_DETAIL_JOIN(xsigma_site_, n);  \
    const ::xsigma::detail::scope XSIGMA_DETAIL_JOIN(xsigma_scope_, n)( \
        XSIGMA_DETAIL_JOIN(xsigma_site_, n), __VA_ARGS__)

// A span from here to the end of the block. The name may be made at run time, and arguments may
// follow: XSIGMA_PROFILE_SCOPE("load", {{"rows", n}, {"file", path}}).
#if defined(XSIGMA_DISABLE_PROFILING)
#define XSIGMA_PROFILE_SCOPE(...) static_cast<void>(0)
#else
#define XSIGMA_PROFILE_SCOPE(...) XSIGMA_DETAIL_SCOPE(__COUNTER__, __VA_ARGS__)
#endif

#define XSIGMA_PROFILE_FUNCTION() XSIGMA_PROFILE_SCOPE(__func__)
