// An activity profiler, registered with libkineto as any other would be. Each trace gets the same
// events, the first at its start. PLUGIN_THROWS names a stage at which it fails.
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include <libkineto.h>
#include <output_base.h>
#include <time_since_epoch.h>

namespace {

using namespace libkineto;

void fail_at(const std::string& stage) {
    const char* chosen = std::getenv("PLUGIN_THROWS");
    if (chosen != nullptr && chosen == stage) throw std::runtime_error("no device at " + stage);
}

class session final : public IActivityProfilerSession {
public:
    void start() override {
        fail_at("start");
        started_ns_ = timeSinceEpoch(std::chrono::system_clock::now());
        thread_ = systemThreadId();
    }
    void stop() override { fail_at("stop"); }

    void processTrace(ActivityLogger& logger) override {
        auto call = make(ActivityType::PRIVATEUSE1_RUNTIME, "pluginLaunch", 0, 1'000);
        call.id = 41;
        call.log(logger);

        auto kernel = make(ActivityType::CONCURRENT_KERNEL, "plugin_kernel", 2'000, 30'000);
        kernel.id = 41;
        kernel.device = 3;
        kernel.resource = 7;
        kernel.addMetadata("grid", "[4, 1, 1]");
        kernel.log(logger);

        // libkineto's own writer makes invalid JSON of each of these.
        auto odd = make(ActivityType::CPU_OP, "say \"hi\"\tC:\\dir\xff", 2'000, 5'000);
        odd.addMetadata("loss", std::nan(""));
        odd.addMetadataQuoted("note", "a \"quote\"");
        odd.log(logger);

        make(ActivityType::CPU_INSTANT_EVENT, "plugin_instant", 8'000, 0).log(logger);
    }

    std::string getDeviceProperties() override { return R"({"id": 3, "name": "Plug-in device"})"; }
    std::vector<std::string> errors() override { return {}; }
    std::unique_ptr<DeviceInfo> getDeviceInfo() override { return nullptr; }
    std::vector<ResourceInfo> getResourceInfos() override { return {}; }
    std::unique_ptr<CpuTraceBuffer> getTraceBuffer() override { return nullptr; }

private:
    GenericTraceActivity make(ActivityType type, const std::string& name, std::int64_t after_ns,
                              std::int64_t duration_ns) const {
        GenericTraceActivity activity(span_, type, name);
        activity.startTime = started_ns_ + after_ns;
        activity.endTime = activity.startTime + duration_ns;
        activity.device = processId();
        activity.resource = thread_;
        return activity;
    }

    TraceSpan span_{0, 0, "plug-in"};
    std::int64_t started_ns_ = 0;
    std::int32_t thread_ = 0;
};

class profiler final : public IActivityProfiler {
public:
    const std::string& name() const override { return name_; }
    const std::set<ActivityType>& availableActivities() const override { return types_; }
    std::unique_ptr<IActivityProfilerSession> configure(const std::set<ActivityType>& /*types*/,
                                                        const Config& /*config*/) override {
        return std::make_unique<session>();
    }
    std::unique_ptr<IActivityProfilerSession> configure(std::int64_t /*start_ms*/,
                                                        std::int64_t /*duration_ms*/,
                                                        const std::set<ActivityType>& types,
                                                        const Config& config) override {
        return configure(types, config);
    }

private:
    std::string name_ = "test plug-in";
    std::set<ActivityType> types_;
};

[[maybe_unused]] const bool registered = [] {
    api().registerProfilerFactory([] { return std::make_unique<profiler>(); });
    return true;
}();

}  // namespace
