#include <xsigma/profiler.h>

#include <atomic>
#include <chrono>
#include <cmath>
#include <thread>

#include "check.h"
#include "reader/nesting.h"
#include "recorder/recorder.h"

using namespace check;
namespace detail = xsigma::detail;

namespace {

TEST_CASE("a span lasts as long as the system clock says") {
    using clock = std::chrono::steady_clock;
    clock::duration inside{}, outside{};
    const auto data = record([&] {
        const auto before = clock::now();
        {
            XSIGMA_PROFILE_FUNCTION();
            XSIGMA_PROFILE_SCOPE("sleep");
            const auto began = clock::now();
            std::this_thread::sleep_for(std::chrono::milliseconds(30));
            inside = clock::now() - began;
        }
        outside = clock::now() - before;
    });
    const std::int64_t duration = data.spans.duration[rows(data, "sleep").at(0)];
    constexpr std::int64_t slack = 50'000;
    CHECK(duration >= std::chrono::nanoseconds(inside).count() - slack);
    CHECK(duration <= std::chrono::nanoseconds(outside).count() + slack);
    CHECK(detail::find_parents(data.spans) == std::vector<std::int32_t>{-1, 0});
    const auto now = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch());
    CHECK(std::abs(now.count() - data.spans.start[0]) < 120'000'000'000);
}

TEST_CASE("names may be made at run time") {
    const auto data = record([] {
        for (int i = 0; i < 4; ++i) {
            char buffer[8];
            std::snprintf(buffer, sizeof buffer, "b%d", i % 2);
            XSIGMA_PROFILE_SCOPE(buffer);
            XSIGMA_PROFILE_SCOPE("s" + std::to_string(i % 2));
            XSIGMA_PROFILE_SCOPE(i % 2 == 0 ? "l0" : "l1");
        }
        const char* none = nullptr;
        XSIGMA_PROFILE_SCOPE(none);
    });
    for (const char* name : {"b0", "b1", "s0", "s1", "l0", "l1"})
        CHECK(rows(data, name).size() == 2);
    CHECK(rows(data, "").size() == 1);
}

TEST_CASE("arguments marks counters and steps are kept") {
    const auto data = record([] {
        const std::string file = "a\"b\xff";
        XSIGMA_PROFILE_SCOPE("load",
                             {{"rows", 3U}, {"file", file}, {"ok", true}, {"x", 0.5}, {"y", NAN}});
        xsigma::mark("flush", {{"why", "full"}});
        xsigma::counter("queue", 2.5);
        xsigma::step();
        xsigma::step();
    });
    CHECK(arguments(data, data.spans.args[0]) ==
          "{\"rows\":3,\"file\":\"a\\\"b\xEF\xBF\xBD\",\"ok\":true,\"x\":0.5,\"y\":\"nan\"}");
    CHECK(name_of(data, data.marks.label[0]) == "flush");
    CHECK(arguments(data, data.marks.args[0]) == R"({"why":"full"})");
    REQUIRE(data.counters.size() == 1);
    CHECK(data.counters.value[0] == 2.5);
    REQUIRE(data.steps.size() == 2);
    CHECK(data.steps.start[1] == data.steps.end(0));
}

TEST_CASE("huge texts are cut and the span kept") {
    const std::string huge(1 << 20, 'x');
    const auto data =
        record([&] { XSIGMA_PROFILE_SCOPE(huge, {{huge, huge}, {"b", huge}, {"c", huge}}); });
    CHECK(rows(data, huge.substr(0, detail::max_text_bytes)).size() == 1);
    CHECK(data.lost == 0);
    CHECK(!data.truncated);
}

TEST_CASE("every span of every thread arrives") {
    constexpr std::size_t threads = 6, each = 100'000;
    const auto data = record([] {
        std::vector<std::thread> pool(threads);
        for (auto& thread : pool) {
            thread = std::thread([] {
                XSIGMA_PROFILE_SCOPE("thread");
                for (std::size_t i = 0; i < each; ++i) {
                    XSIGMA_PROFILE_SCOPE("work");
                }
            });
        }
        for (auto& thread : pool) thread.join();
    });
    CHECK(rows(data, "work").size() == threads * each);
    CHECK(rows(data, "thread").size() == threads);
    CHECK(data.lost == 0);
    CHECK(data.warnings.empty());
    const auto parents = detail::find_parents(data.spans);
    CHECK(static_cast<std::size_t>(std::count(parents.begin(), parents.end(), -1)) == threads);
}

TEST_CASE("an end finds a begin that is far back or on another thread") {
    const auto data = record([] {
        const auto far = detail::begin_named("far", {});
        const auto moved = detail::begin_named("moved", {});
        std::thread([&] { detail::end_span(moved); }).join();
        // Each of these threads takes a chunk, which moves positions on by a chunk's worth.
        for (int i = 0; i < 600; ++i) std::thread([] { xsigma::mark("filler"); }).join();
        std::thread([&] { detail::end_span(far); }).join();
    });
    CHECK(rows(data, "far", detail::format::async).size() == 1);
    CHECK(rows(data, "moved", detail::format::async).size() == 1);
    CHECK(data.marks.size() == 600);
}

TEST_CASE("a span across a start or a stop is harmless") {
    detail::token begun = 0;
    const auto first = record([&] { begun = detail::begin_named("across", {}); });
    CHECK(rows(first, "across", detail::format::open).size() == 1);
    const auto second = record([&] {
        const auto own = detail::begin_named("own", {});
        CHECK(own != 0);
        detail::end_span(begun);
    });
    CHECK(second.spans.size() == 1);
    CHECK(rows(second, "own", detail::format::open).size() == 1);
}

TEST_CASE("recordings may start and stop under busy threads") {
    std::atomic<bool> done{false};
    std::vector<std::thread> pool(3);
    for (auto& thread : pool) {
        thread = std::thread([&] {
            for (int i = 0; !done; ++i) {
                XSIGMA_PROFILE_SCOPE("busy", {{"i", i}});
                XSIGMA_PROFILE_SCOPE("inner");
                if (i % 64 == 0) std::this_thread::yield();
            }
        });
    }
    for (int round = 0; round < 30; ++round) {
        const auto data = record([] { XSIGMA_PROFILE_SCOPE("main"); });
        CHECK(rows(data, "main").size() == 1);
        CHECK(!data.truncated);
    }
    done = true;
    for (auto& thread : pool) thread.join();
}

// Last, because it fills the process's table for good.
TEST_CASE("names beyond the table are still right") {
    constexpr std::size_t count = detail::format::max_names + 100;
    const auto data = record([] {
        for (std::size_t i = 0; i < count; ++i) {
            XSIGMA_PROFILE_SCOPE("n" + std::to_string(i));
        }
        XSIGMA_PROFILE_SCOPE("a new literal");
    });
    CHECK(data.spans.size() == count + 1);
    CHECK(rows(data, "a new literal").size() == 1);
    for (std::size_t i = 0; i < count; ++i)
        CHECK(name_of(data, data.spans.label[i]) == "n" + std::to_string(i));
}

}  // namespace
