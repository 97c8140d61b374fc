// A CUDA program that knows nothing of XSigma: three kernels of 2 ms, and exit status 7.
#include <chrono>

#include "work.h"

int main() {
    const work start_cuda{"cudaGetLastError", nullptr, work_kind::none, 0, 0, 0, 0, 0};
    stand_in_submit(&start_cuda);
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    std::int64_t start_ns = std::chrono::nanoseconds(now).count() + 1'000'000;
    for (int launch = 0; launch < 3; ++launch, start_ns += 3'000'000) {
        const work kernel{"cudaLaunchKernel", "_Z5saxpyifPfS_", work_kind::kernel, 0, 7, 0,
                          start_ns,           2'000'000};
        stand_in_submit(&kernel);
    }
    return 7;
}
