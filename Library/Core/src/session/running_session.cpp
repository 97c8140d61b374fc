#include "session/running_session.h"

#include <algorithm>
#include <cstdlib>

#include "format/run_files.h"
#include "recorder/recorder.h"
#include "recorder/thread_log.h"
#include "session/disk_budget.h"
#include "session/on_demand.h"
#include "session/run_header.h"
#include "session/run_path.h"
#include "sources/alerts/alerts.h"
#include "sources/os/memory.h"
#include "sources/os/os_events.h"
#include "sources/os/own_work.h"
#include "sources/os/threads.h"
#include "sources/sampler/sampler.h"

namespace xsigma::detail {
namespace {

using namespace std::chrono_literals;

// Probes never wake the recorder's thread, since that would be a system call: it looks.
constexpr auto busy_wait = 2ms;
constexpr std::int64_t follow_interval_ns = 250'000'000;

constexpr std::unique_ptr<source> (*source_makers[])(const settings&) = {
    start_backend_and_listener, os::start_os_events, os::start_memory, live::start_alerts,
    sampler::start_sampler};

// A source's failure must not become the program's.
template <typename Work>
void guarded(Work work) noexcept {
    try {
        work();
    } catch (const std::exception& error) {
        warn(error.what());
    }
}

}  // namespace

running_session::running_session(run_plan plan, bool joins)
    : plan_(std::move(plan)), joins_(joins) {}

bool running_session::is_over(const run_plan& plan) {
    if (plan.options.count("follow") == 0) return false;
    const auto first = read_header(plan.path);
    return !first || first->run != plan.run || (first->flags & format::run_over) != 0;
}

std::error_code running_session::create_file() {
    const auto size = [&](const char* key) -> std::uint64_t {
        return std::strtoull(setting(plan_.options, key).c_str(), nullptr, 10);
    };
    std::uint64_t max_size = size("max_size");
    platform::file turn;
    if (const std::uint64_t total = size("max_total")) {
        if (joins_) wait_for_turn(plan_.path, turn);
        max_size = reserve_share(plan_.path, plan_.run, total, max_size);
        if (max_size == 0) return std::make_error_code(over_budget);
    }
    std::error_code error = capture_->file.create(plan_.path, plan_.run, max_size);
    for (int attempt = 0; joins_ && error == std::errc::file_exists; ++attempt) {
        error = capture_->file.create(sibling_path(plan_.path, platform::process_id(), attempt),
                                      plan_.run, max_size);
    }
    return error;
}

std::error_code running_session::start(platform::file& turn) {
    const std::error_code error = create_file();
    turn.unlock();
    if (error) return error;
    capture_file& file = capture_->file;
    file.write_note("host", platform::host_name());
    file.write_note("program", platform::program_name());
    for (const auto& [key, value] : {std::pair{"rank", launcher_rank()},
                                     std::pair{"warmup", setting(plan_.options, "warmup")}}) {
        if (!value.empty()) file.write_note(key, value);
    }
    const std::string activities = setting(plan_.options, "activities");
    keep_marks(activities.empty() || activities.find("instants") != std::string::npos);
    capture_->maintain();
    recording::set(capture_);
    // Without the thread, probes store their own chunks.
    guarded([&] {
        const platform::signals_blocked blocked;
        thread_ = std::thread([this] { serve(); });
    });
    start_sources();
    return {};
}

void running_session::start_sources() {
    for (const auto make : source_makers) {
        guarded([&] {
            auto made = make(plan_.options);
            if (!made) return;
            sources_.push_back(std::move(made));
            if (sources_.back()->follows_steps()) step_followers_.push_back(sources_.back().get());
        });
    }
    sources_ready_ = true;
}

std::chrono::milliseconds running_session::next_wait(bool busy) const {
    std::chrono::milliseconds wait = busy || !sources_ready_ ? busy_wait : longest_tick_interval;
    if (sources_ready_) {
        for (const auto& each : sources_) wait = std::min(wait, each->tick_interval());
    }
    return wait;
}

void running_session::serve() noexcept {
    platform::name_this_thread("optix-recorder");
    std::int64_t next_follow_ns = 0;
    int rounds_with_writes = 0;  // in a row, up to 2
    std::unique_lock<std::mutex> lock(wake_mutex_);
    while (!wake_.wait_for(lock, next_wait(rounds_with_writes == 2), [&] { return stopping_; })) {
        lock.unlock();
        const os::own_work round;
        guarded([&] {
            rounds_with_writes = capture_->maintain() ? std::min(rounds_with_writes + 1, 2) : 0;
        });
        if (sources_ready_) {
            for (const auto& each : sources_) guarded([&] { each->tick(); });
            if (platform::monotonic_ns() > next_follow_ns) {
                next_follow_ns = platform::monotonic_ns() + follow_interval_ns;
                guarded(os::exit_if_only_ours_remain);
                bool over = false;
                guarded([&] { over = joins_ && is_over(plan_); });
                if (over) return finish();
            }
        }
        lock.lock();
    }
}

void running_session::step(std::uint64_t finished) {
    const std::lock_guard<std::mutex> lock(step_mutex_);
    if (finished_) return;
    for (source* follower : step_followers_) guarded([&] { follower->step(finished); });
}

void running_session::finish() {
    {
        const std::lock_guard<std::mutex> lock(step_mutex_);
        if (std::exchange(finished_, true)) return;
    }
    for (const auto& each : sources_) guarded([&] { each->stop(); });
    recording::set(nullptr);
    guarded([&] {
        if (!joins_) collect_unrecorded_marker(plan_.path, plan_.run);
        capture_->close(!joins_);
    });
}

void running_session::stop() {
    {
        const std::lock_guard<std::mutex> lock(wake_mutex_);
        stopping_ = true;
    }
    wake_.notify_one();
    if (thread_.joinable()) thread_.join();
    finish();
}

}  // namespace xsigma::detail
