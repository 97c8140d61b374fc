// Drives libkineto itself, with no PyTorch and no libxsigma, and has it write trace.json.
#include <libkineto.h>
#include <time_since_epoch.h>

#include <chrono>

#if !XSIGMA_HAS_KINETO
#error XSIGMA_HAS_KINETO did not reach the consumer
#endif

static std::int64_t now() { return libkineto::timeSinceEpoch(std::chrono::system_clock::now()); }

int main() {
    libkineto_init(/*cpuOnly=*/true, /*logOnError=*/true);
    libkineto::api().initProfilerIfRegistered();
    auto& profiler = libkineto::api().activityProfiler();
    profiler.prepareTrace({libkineto::ActivityType::CPU_OP});
    profiler.startTrace();

    auto buffer = std::make_unique<libkineto::CpuTraceBuffer>();
    buffer->span = libkineto::TraceSpan(now(), 0, "consumer");
    buffer->gpuOpCount = 0;
    buffer->emplace_activity(buffer->span, libkineto::ActivityType::CPU_OP, "own_operator");
    auto& activity = *buffer->activities.back();
    activity.device = libkineto::processId();
    activity.resource = libkineto::systemThreadId();
    activity.startTime = now();
    activity.addMetadata("rows", 42);
    activity.endTime = now();
    buffer->span.endTime = now();
    profiler.transferCpuTrace(std::move(buffer));

    profiler.stopTrace()->save("trace.json");
}
