// Profiles itself, and writes <host>_<pid>.<time>.pt.trace.json in the current folder.
#include <xsigma/profiler.h>

#include <algorithm>
#include <cstdio>
#include <random>
#include <vector>

namespace {

std::vector<double> load(std::size_t rows) {
    XSIGMA_PROFILE_SCOPE("load", {{"rows", rows}});
    std::mt19937 random(static_cast<unsigned>(rows));
    std::vector<double> values(rows);
    for (double& value : values) value = std::normal_distribution<double>()(random);
    return values;
}

double median(std::vector<double>& values) {
    XSIGMA_PROFILE_FUNCTION();
    std::sort(values.begin(), values.end());
    return values[values.size() / 2];
}

}  // namespace

int main() {
    auto profiler = xsigma::kineto_profiler::create();
    if (const xsigma::status started = profiler->start_profiling(); !started) {
        std::fprintf(stderr, "%s\n", started.message().c_str());
    }
    for (std::size_t batch = 1; batch <= 10; ++batch) {
        std::vector<double> values = load(batch * 10000);
        xsigma::counter("median", median(values));
        xsigma::step();
    }
    if (const xsigma::status stopped = profiler->stop_profiling(); !stopped) {
        std::fprintf(stderr, "%s\n", stopped.message().c_str());
        return 1;
    }
}
