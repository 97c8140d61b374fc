// kineto_profiler runs a real libkineto trace, and none of libkineto's traps reaches the program.
#if defined(__linux__)
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <cassert>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <thread>

#include <xsigma/profiler.h>

#include "backend/abi.h"
#include "backend/backend.h"
#include "platform/platform.h"

namespace {

namespace platform = xsigma::detail::platform;
using spans = std::map<std::string, xsigma::trace::span>;

void set_variable(const char* name, const char* value) {
#if defined(_WIN32)
    _putenv_s(name, value);
#else
    setenv(name, value, 1);
#endif
}

bool has(const std::string& text, const std::string& part) {
    return text.find(part) != std::string::npos;
}

spans record(const std::string& backend, const std::vector<std::string>& activities = {}) {
    spans found;
    const auto keep = [&](const xsigma::trace& trace) {
        for (const auto& span : trace.spans()) found.emplace(span.name, span);
    };
    const std::string output = std::to_string(platform::process_id()) + ".json";
    const auto profiler = xsigma::kineto_profiler::create({output, backend, activities, keep});
    assert(profiler && profiler->start_profiling());
    {
        XSIGMA_PROFILE_SCOPE("mine");
    }
    assert(profiler->stop_profiling());
    std::filesystem::remove(output);
    return found;
}

void a_plugins_events_come_out_in_our_trace() {
    const spans found = record("cpu");
    const auto& call = found.at("pluginLaunch");
    const auto& kernel = found.at("plugin_kernel");
    assert(call.pid == platform::process_id() && call.tid == platform::thread_id());
    assert(kernel.tid == 7 && std::abs(kernel.duration_ns - 30'000) < 100);
    assert(std::abs(kernel.start_ns - call.start_ns - 2'000) < 100);
    assert(std::abs(found.at("mine").start_ns - call.start_ns) < 5'000'000'000);
    assert(found.count("say \"hi\"\tC:\\dir\xEF\xBF\xBD") == 1);
}

void only_the_chosen_kinds_are_kept() {
    assert(record("none").size() == 1);
    const spans kernels = record("cpu", {"kernels"});
    assert(kernels.size() == 2 && kernels.count("plugin_kernel") == 1);
    assert(record("cpu", {"kernels", "correlation"}).count("pluginLaunch") == 1);

    const auto profiler = xsigma::kineto_profiler::create({"", "cpu", {"kernals"}, {}});
    assert(has(profiler->start_profiling().message(), "no activity 'kernals'"));
}

void a_plugin_that_throws_costs_only_its_own_events() {
    for (const char* stage : {"start", "stop"}) {
        set_variable("PLUGIN_THROWS", stage);
        const spans found = record("cpu");
        assert(found.size() == 1 && found.count("mine") == 1);
    }
    set_variable("PLUGIN_THROWS", "");
    a_plugins_events_come_out_in_our_trace();
}

void a_module_of_another_release_is_refused_with_both_versions() {
    const std::string refusal = xsigma::detail::check_backend({{"backend", "xpu"}}).message();
    assert(has(refusal, "0.0.1") && has(refusal, XSIGMA_VERSION));
    assert(xsigma::kineto_profiler::create({"", "xpu", {}, {}}) == nullptr);
}

// Done to libkineto itself, each of these crashes or discards a trace.
void calls_out_of_order_are_errors() {
    static int events = 0;
    static constexpr xsigma_host host = {
        []() -> std::int64_t {
            const auto now = std::chrono::system_clock::now().time_since_epoch();
            return std::chrono::nanoseconds(now).count();
        },
        [](std::uint64_t) -> std::int64_t { return 0; },
        [](const xsigma_activity*) { ++events; },
        [](const char*, const char*) {},
        [](const char*) {},
        [](std::uint64_t) {},
        [](std::int64_t) {},
    };
    std::string error;
    void* library = platform::load_library(PLUGIN_MODULE, error);
    const xsigma_backend* module = reinterpret_cast<xsigma_backend_entry>(
        platform::find_symbol(library, XSIGMA_BACKEND_ENTRY))();
    assert(module->stop() != nullptr && module->collect() != nullptr);
    assert(module->start(&host, XSIGMA_ALL_ACTIVITIES, 0) == nullptr);
    assert(module->start(&host, XSIGMA_ALL_ACTIVITIES, 0) != nullptr);
    assert(module->stop() == nullptr && events == 4);
    assert(module->stop() != nullptr && events == 4);
}

#if defined(__linux__)

void a_signal_traces_a_listening_program() {
    std::ofstream("kineto.conf")
        << "ENABLE_SIGUSR2=yes\nACTIVITIES_LOG_FILE=asked.json\n"
           "ACTIVITIES_WARMUP_PERIOD_SECS=0\nACTIVITIES_DURATION_MSECS=300\n";
    set_variable("KINETO_CONFIG", "kineto.conf");
    unsetenv("KINETO_USE_DAEMON");
    assert(xsigma::listen() && xsigma::listen());
    assert(xsigma::listen_state() == std::string("waiting"));

    const std::string path = "asked_" + std::to_string(getpid()) + ".json";
    raise(SIGUSR2);
    while (!std::filesystem::exists(path) || xsigma::listen_state() != std::string("waiting")) {
        XSIGMA_PROFILE_SCOPE("serve");
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    std::stringstream text;
    text << std::ifstream(path).rdbuf();
    assert(has(text.str(), "\"serve\""));
    std::filesystem::remove(path);
}

// A forked child abandons what its parent's other threads held, which is no leak of its own.
bool forked = false;
extern "C" [[gnu::visibility("default")]] int __lsan_is_turned_off() { return forked; }

// By now libkineto's configuration thread runs, and its destructor would join it for ever.
void a_forked_child_records_as_itself_and_exits() {
    const pid_t child = fork();
    if (child == 0) {
        forked = true;
        alarm(60);
        assert(has(xsigma::listen().message(), "forked"));
#if !defined(__SANITIZE_THREAD__)  // it allows no new thread after such a fork
        a_plugins_events_come_out_in_our_trace();
#endif
        std::exit(0);
    }
    int status = -1;
    assert(waitpid(child, &status, 0) == child && status == 0);
}

#endif

}  // namespace

int main() {
    assert(xsigma::kineto_profiler::initialize(true) && xsigma::kineto_profiler::initialize(true));
    a_plugins_events_come_out_in_our_trace();
    only_the_chosen_kinds_are_kept();
    a_plugin_that_throws_costs_only_its_own_events();
    a_module_of_another_release_is_refused_with_both_versions();
    calls_out_of_order_are_errors();
#if defined(__linux__)
    a_signal_traces_a_listening_program();
    a_forked_child_records_as_itself_and_exits();
#endif
}
