// Spans and steps reach Intel's reference collector, with a recording and without.
#include <xsigma/profiler.h>

#include <filesystem>

#include "check.h"

using namespace check;
namespace fs = std::filesystem;

#if defined(XSIGMA_HAS_ITTAPI)
namespace {

void set_variable(const char* name, const std::string& value) {
#if defined(_WIN32)
    _putenv_s(name, value.c_str());
#else
    setenv(name, value.c_str(), 1);
#endif
}

int count(const std::string& text, const std::string& part) {
    int found = 0;
    for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++found;
    return found;
}

void work() {
    XSIGMA_PROFILE_SCOPE("outer");
    for (int i = 0; i < 2; ++i) {
        XSIGMA_PROFILE_SCOPE("inner", {{"i", i}});
    }
    xsigma::step();
}

}  // namespace

int main(int argc, char** argv) {
    // A collector is named before the process starts, so the test runs itself.
    if (argc > 1) {
        work();
        const auto data = record(work);
        CHECK(rows(data, "outer").size() == 1 && rows(data, "inner").size() == 2);
        return 0;
    }
    const std::string again = "\"" + fs::path(argv[0]).make_preferred().string() + "\" child";
    fs::remove_all("logs");
    fs::create_directory("logs");
    set_variable("INTEL_LIBITTNOTIFY_LOG_DIR", fs::absolute("logs").string());
    set_variable("INTEL_LIBITTNOTIFY64", XSIGMA_REFERENCE_COLLECTOR);
    CHECK(std::system(again.c_str()) == 0);
    const std::string log = read_file(fs::directory_iterator("logs")->path().string());
    CHECK(count(log, "__itt_task_begin") == 6 && count(log, "__itt_task_end") == 6);
    CHECK(count(log, "domain=optix name=outer") == 2 && count(log, "domain=optix name=inner") == 4);
    CHECK(count(log, "__itt_frame_end_v3") == 2);

    set_variable("INTEL_LIBITTNOTIFY64", "no-such-collector");
    CHECK(std::system(again.c_str()) == 0);
}
#else
int main() { return 77; }
#endif
