// Records two spans into trace.json with the back end given, and prints the macros that reached it.
#include <xsigma/profiler.h>

#include <cstdio>

int main(int argc, char** argv) {
#if XSIGMA_HAS_KINETO
    std::puts("XSIGMA_HAS_KINETO");
#endif
#if XSIGMA_HAS_ITTAPI && XSIGMA_HAS_ITT
    std::puts("XSIGMA_HAS_ITTAPI");
#endif
#if defined(XSIGMA_HAS_CUPTI) || defined(XSIGMA_HAS_ROCTRACER) || defined(XSIGMA_HAS_XPUPTI)
    std::puts("a GPU back end");
#endif

    xsigma::profiler_options options;
    options.output = "trace.json";
    if (argc > 1) options.backend = argv[1];
    const auto profiler = xsigma::kineto_profiler::create(options);
    if (!profiler) return 1;

    xsigma::status status = profiler->start_profiling();
    if (status) {
        {
            XSIGMA_PROFILE_SCOPE("outer");
            XSIGMA_PROFILE_SCOPE("inner");
        }
        status = profiler->stop_profiling();
    }
    std::fputs(status.message().c_str(), stderr);
    return status ? 0 : 1;
}
