// Runs kernels of known lengths on two streams, and prints what CUDA's events measured, as JSON.
// With WITH_SCOPES it links XSigma; without, it knows nothing of it.
#include <cstdio>
#include <cstdlib>

#include <cuda_runtime.h>

#if defined(WITH_SCOPES)
#include <xsigma/profiler.h>
#else
#define XSIGMA_PROFILE_SCOPE(name)
#endif

void check(cudaError_t error) {
    if (error == cudaSuccess) return;
    std::fprintf(stderr, "%s\n", cudaGetErrorString(error));
    std::exit(1);
}

template <int Milliseconds>
__global__ void spin() {
    unsigned long long start = 0;
    unsigned long long now = 0;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    } while (now - start < Milliseconds * 1000000ULL);
}

template <int Milliseconds>
double time_ten_ns() {
    cudaStream_t stream = nullptr;
    cudaEvent_t start = nullptr;
    cudaEvent_t end = nullptr;
    check(cudaStreamCreate(&stream));
    check(cudaEventCreate(&start));
    check(cudaEventCreate(&end));
    // Loads the kernel, which the first launch would otherwise do between the events.
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, spin<Milliseconds>));

    check(cudaEventRecord(start, stream));
    for (int launch = 0; launch < 10; ++launch) spin<Milliseconds><<<1, 1, 0, stream>>>();
    check(cudaEventRecord(end, stream));
    check(cudaEventSynchronize(end));
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start, end));
    return milliseconds * 1e6;
}

int main() {
    static char host[1 << 20];
    void* device = nullptr;
    check(cudaMalloc(&device, sizeof host));
    check(cudaMemset(device, 0, sizeof host));
    check(cudaMemcpy(device, host, sizeof host, cudaMemcpyHostToDevice));
    {
        XSIGMA_PROFILE_SCOPE("short");
        std::printf("{\"short\": %.0f, ", time_ten_ns<5>());
    }
    {
        XSIGMA_PROFILE_SCOPE("long");  // it lasts several windows
        std::printf("\"long\": %.0f}\n", time_ten_ns<80>());
    }
}
