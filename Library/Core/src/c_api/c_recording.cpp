// xsigma_start() and xsigma_stop(), over xsigma::kineto_profiler.
#include <atomic>
#include <sstream>

#include <xsigma/profiler.h>

#include "c_api/conversions.h"
#include "platform/platform.h"
#include "session/session.h"

using namespace xsigma;
using namespace xsigma::detail;

namespace {

struct last_error {
    std::string text;
};
std::atomic<kineto_profiler*> running{nullptr};

profiler_options options_of(const xsigma_options& given) {
    profiler_options options;
    options.output = text_of(given.output);
    if (!text_of(given.backend).empty()) options.backend = given.backend;
    std::istringstream activities{std::string(text_of(given.activities))};
    for (std::string name; std::getline(activities, name, ',');) options.activities.push_back(name);
    options.max_size = given.max_size;
    options.warmup = given.warmup;
    const auto& steps = given.schedule;
    options.schedule = {steps.wait, steps.warmup, steps.record, steps.repeat};
    for (std::size_t i = 0; given.alerts != nullptr && i < given.alert_count; ++i) {
        const auto& [name, over_ns] = given.alerts[i];
        options.alerts.push_back({std::string(text_of(name)), std::chrono::nanoseconds(over_ns)});
    }
    options.alert_save = text_of(given.alert_save);
    return options;
}

// Its destructor writes the output, for a program that never calls xsigma_stop().
void stop_at_exit() { delete running.exchange(nullptr); }

}  // namespace

int xsigma::detail::fail(std::string_view message) noexcept {
    auto* const last = platform::per_thread<last_error>();
    if (last == nullptr) return -1;
    try {
        last->text = message;
    } catch (const std::bad_alloc&) {
        last->text.clear();
    }
    return -1;
}

int xsigma_start(const xsigma_options* given) try {
    if (given != nullptr && given->size == 0)
        return fail("the options' size is 0; set it to sizeof(xsigma_options)");
    const profiler_options options = options_of(in_our_version(given));
    if (const status usable = check_session({{"backend", options.backend}}); !usable)
        return fail(usable.message());
    auto profiler = kineto_profiler::create(options);
    if (!profiler) return fail("the back end '" + options.backend + "' cannot be had");
    if (const status started = profiler->start_profiling(); !started)
        return fail(started.message());
    delete running.exchange(profiler.release());  // in a forked child, the parent's
    static const bool registered = (platform::at_exit(stop_at_exit), true);
    static_cast<void>(registered);
    return 0;
} catch (const std::exception& error) {
    return fail(error.what());
}

int xsigma_stop() try {
    const std::unique_ptr<kineto_profiler> profiler(running.exchange(nullptr));
    if (!profiler) return fail("nothing is being recorded; call xsigma_start() first");
    const status stopped = profiler->stop_profiling();
    return stopped ? 0 : fail(stopped.message());
} catch (const std::exception& error) {
    return fail(error.what());
}

const char* xsigma_error() {
    const auto* last = platform::per_thread<last_error>();
    return last != nullptr ? last->text.c_str() : "";
}
