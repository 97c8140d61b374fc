#include "plugins.h"

#include <memory>
#include <set>
#include <string>
#include <vector>

#include <libkineto.h>

namespace xsigma::kineto {
namespace {

using libkineto::ActivityType;
using libkineto::IActivityProfiler;
using session = std::unique_ptr<libkineto::IActivityProfilerSession>;

// A profiler owns its plug-ins, but they are made once and each trace has a profiler of its own.
class borrowed final : public IActivityProfiler {
public:
    explicit borrowed(IActivityProfiler& plugin) : plugin_(plugin) {}

    const std::string& name() const override { return plugin_.name(); }
    const std::set<ActivityType>& availableActivities() const override {
        return plugin_.availableActivities();
    }
    session configure(const std::set<ActivityType>& types,
                      const libkineto::Config& config) override {
        return plugin_.configure(types, config);
    }
    session configure(std::int64_t start_ms, std::int64_t duration_ms,
                      const std::set<ActivityType>& types,
                      const libkineto::Config& config) override {
        return plugin_.configure(start_ms, duration_ms, types, config);
    }

private:
    IActivityProfiler& plugin_;
};

// Stands where libkineto_init() would put its controller, and so is handed the plug-ins.
class registry final : public libkineto::ActivityProfilerInterface {
public:
    void init() override { initialized_ = true; }
    bool isInitialized() override { return initialized_; }
    void addMetadata(const std::string& /*key*/, const std::string& /*value*/) override {}
    void addChildActivityProfiler(std::unique_ptr<IActivityProfiler> plugin) override {
        if (plugin != nullptr) plugins.push_back(std::move(plugin));
    }

    std::vector<std::unique_ptr<IActivityProfiler>> plugins;

private:
    bool initialized_ = false;
};

registry& registered() {
    static registry* const instance = [] {
        auto made = std::make_unique<registry>();
        registry* const kept = made.get();
        libkineto::api().registerProfiler(std::move(made));
        return kept;
    }();
    libkineto::api().initProfilerIfRegistered();
    return *instance;
}

}  // namespace

std::size_t add_plugins(libkineto::CuptiActivityProfiler& profiler) {
    const auto& plugins = registered().plugins;
    for (const auto& plugin : plugins) {
        profiler.addChildActivityProfiler(std::make_unique<borrowed>(*plugin));
    }
    return plugins.size();
}

}  // namespace xsigma::kineto
