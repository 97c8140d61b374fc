// Stands in for CUPTI's activity API, by the rules that its headers give:
// - records are the newest structures, in buffers that the client lends;
// - a call is stamped at once through the timestamp callback, and device work afterwards, by
//   interpolating between two readings of that callback;
// - an ordinary flush keeps back a buffer with unfinished work, and a forced one gives it no times;
// - there is one subscriber, and thread ids are pthread_self() unless the client says otherwise.
#include <sys/syscall.h>
#include <unistd.h>

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <list>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <cupti.h>

#include "work.h"

namespace {

#if CUDA_VERSION >= 13000
using kernel_record = CUpti_ActivityKernel10;
#else
using kernel_record = CUpti_ActivityKernel9;
#endif
using copy_record = CUpti_ActivityMemcpy6;
using peer_copy_record = CUpti_ActivityMemcpyPtoP4;
using memset_record = CUpti_ActivityMemset4;

struct api_call {
    CUpti_CallbackDomain domain;
    CUpti_CallbackId id;
    const char* name;
};
#define RUNTIME(name) {CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_##name, #name}
#define DRIVER(name) {CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_##name, #name}
constexpr api_call api_calls[] = {
    RUNTIME(cudaLaunchKernel_v7000),
    RUNTIME(cudaMemcpyAsync_v3020),
    RUNTIME(cudaMemcpyPeerAsync_v4000),
    RUNTIME(cudaMemsetAsync_v3020),
    RUNTIME(cudaStreamSynchronize_v3020),
    RUNTIME(cudaGetLastError_v3020),
#if CUDA_VERSION >= 13000
    RUNTIME(__cudaLaunchKernel_v13000),
#endif
    DRIVER(cuLaunchKernel),
    DRIVER(cuGraphLaunch),
    DRIVER(cuMemcpyHtoDAsync_v2),
    DRIVER(cuCtxGetCurrent),
};

std::int64_t read_clock(clockid_t clock) {
    timespec now{};
    clock_gettime(clock, &now);
    return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

struct reading {
    std::int64_t device_ns;
    std::uint64_t stamp;
};

struct unstamped {
    std::uint8_t* times;  // where the record's start and end go
    std::int64_t start_ns;
    std::int64_t end_ns;
};

struct buffer {
    std::uint8_t* bytes = nullptr;
    std::size_t size = 0;
    std::size_t used = 0;
    std::vector<unstamped> waiting;
};

struct cupti {
    std::recursive_mutex mutex;
    bool subscribed = false;
    CUpti_ActivityThreadIdType thread_ids = CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT;
    CUpti_TimestampCallbackFunc stamp = []() -> std::uint64_t {
        return read_clock(CLOCK_REALTIME);
    };
    reading first{};
    CUpti_BuffersCallbackRequestFunc request = nullptr;
    CUpti_BuffersCallbackCompleteFunc complete = nullptr;
    std::set<CUpti_ActivityKind> enabled;
    std::list<buffer> buffers;
    std::set<std::string> names;
    std::uint32_t correlation = 0;
    std::size_t dropped = 0;

    reading read() const {
        reading best{};
        std::int64_t narrowest = INT64_MAX;
        for (int attempt = 0; attempt < 5; ++attempt) {
            const std::int64_t before = read_clock(CLOCK_MONOTONIC);
            const std::uint64_t now = stamp();
            const std::int64_t width = read_clock(CLOCK_MONOTONIC) - before;
            if (width > narrowest) continue;
            narrowest = width;
            best = {before + width / 2, now};
        }
        return best;
    }

    void flush(bool forced) {
        const reading last = read();
        const double rate = static_cast<double>(last.stamp - first.stamp) /
                            static_cast<double>(last.device_ns - first.device_ns);
        const auto convert = [&](std::int64_t ns) -> std::uint64_t {
            return first.stamp + std::llround(static_cast<double>(ns - first.device_ns) * rate);
        };
        buffers.remove_if([&](const buffer& each) {
            bool finished = true;
            for (const unstamped& item : each.waiting) {
                const std::uint64_t times[] = {convert(item.start_ns), convert(item.end_ns)};
                if (item.end_ns <= last.device_ns) std::memcpy(item.times, times, sizeof times);
                finished = finished && item.end_ns <= last.device_ns;
            }
            if (finished || forced) complete(nullptr, 0, each.bytes, each.size, each.used);
            return finished || forced;
        });
    }

    template <typename Record>
    Record* add(CUpti_ActivityKind kind) {
        if (enabled.count(kind) == 0) return nullptr;
        if (buffers.empty() || buffers.back().used + sizeof(Record) > buffers.back().size) {
            flush(false);  // as CUPTI's own thread does with a full buffer
            buffer next;
            std::size_t max_records = 0;
            request(&next.bytes, &next.size, &max_records);
            if (next.bytes == nullptr) {
                ++dropped;
                return nullptr;
            }
            if (reinterpret_cast<std::uintptr_t>(next.bytes) % ACTIVITY_RECORD_ALIGNMENT) abort();
            buffers.push_back(next);
        }
        buffer& current = buffers.back();
        auto* record = new (current.bytes + current.used) Record{};
        current.used += sizeof(Record);
        record->kind = kind;
        record->correlationId = correlation;
        return record;
    }

    template <typename Record>
    Record* add_work(CUpti_ActivityKind kind, const work& item) {
        Record* record = add<Record>(kind);
        if (record == nullptr) return nullptr;
        static_assert(offsetof(Record, end) == offsetof(Record, start) + 8);
        buffers.back().waiting.push_back(
            {reinterpret_cast<std::uint8_t*>(record) + offsetof(Record, start), item.start_ns,
             item.start_ns + item.duration_ns});
        record->deviceId = item.device;
        record->contextId = 1;
        record->streamId = item.stream;
        return record;
    }

    void add_call(const std::string& name) {
        for (const api_call& call : api_calls) {
            if (call.name != name && std::string(call.name).rfind(name + "_v", 0) != 0) continue;
            const bool runtime = call.domain == CUPTI_CB_DOMAIN_RUNTIME_API;
            auto* record = add<CUpti_ActivityAPI>(runtime ? CUPTI_ACTIVITY_KIND_RUNTIME
                                                          : CUPTI_ACTIVITY_KIND_DRIVER);
            if (record == nullptr) return;
            record->start = stamp();
            record->cbid = call.id;
            record->processId = getpid();
            record->threadId = thread_ids == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM
                                   ? static_cast<std::uint32_t>(syscall(SYS_gettid))
                                   : static_cast<std::uint32_t>(pthread_self());
            record->end = stamp();
            return;
        }
        abort();
    }
};

cupti& self = *new cupti;
using lock = std::lock_guard<std::recursive_mutex>;

std::size_t size_of(CUpti_ActivityKind kind) {
    switch (kind) {
        case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
            return sizeof(kernel_record);
        case CUPTI_ACTIVITY_KIND_MEMCPY:
            return sizeof(copy_record);
        case CUPTI_ACTIVITY_KIND_MEMCPY2:
            return sizeof(peer_copy_record);
        case CUPTI_ACTIVITY_KIND_MEMSET:
            return sizeof(memset_record);
        default:
            return sizeof(CUpti_ActivityAPI);
    }
}

}  // namespace

extern "C" {

void stand_in_observe(const work* item) {
    const lock held(self.mutex);
    ++self.correlation;
    self.add_call(item->call);
    if (item->kind == work_kind::kernel) {
        auto* record = self.add_work<kernel_record>(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, *item);
        if (record == nullptr) return;
        record->name = self.names.insert(item->kernel).first->c_str();
        record->gridX = 264, record->gridY = 2, record->gridZ = 1;
        record->blockX = 128, record->blockY = 1, record->blockZ = 1;
        record->registersPerThread = 32;
    } else if (item->kind == work_kind::copy) {
        auto* record = self.add_work<copy_record>(CUPTI_ACTIVITY_KIND_MEMCPY, *item);
        if (record == nullptr) return;
        record->bytes = item->bytes;
        record->copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
        record->srcKind = CUPTI_ACTIVITY_MEMORY_KIND_PINNED;
        record->dstKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    } else if (item->kind == work_kind::peer_copy) {
        auto* record = self.add_work<peer_copy_record>(CUPTI_ACTIVITY_KIND_MEMCPY2, *item);
        if (record == nullptr) return;
        record->bytes = item->bytes;
        record->copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP;
        record->srcKind = record->dstKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    } else if (item->kind == work_kind::memset) {
        auto* record = self.add_work<memset_record>(CUPTI_ACTIVITY_KIND_MEMSET, *item);
        if (record == nullptr) return;
        record->bytes = item->bytes;
        record->memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    }
}

void stand_in_drop(std::size_t records) {
    const lock held(self.mutex);
    self.dropped += records;
}

// Whether the next tool would find it as it was at first.
int stand_in_is_pristine() {
    const lock held(self.mutex);
    const auto error = static_cast<std::int64_t>(self.stamp()) - read_clock(CLOCK_REALTIME);
    return !self.subscribed && self.enabled.empty() && self.buffers.empty() &&
           self.thread_ids == CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT &&
           std::abs(error) < 1'000'000'000;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc, void*) {
    const lock held(self.mutex);
    if (std::exchange(self.subscribed, true)) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    *handle = reinterpret_cast<CUpti_SubscriberHandle>(&self);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
    const lock held(self.mutex);
    if (handle == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
    self.subscribed = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetThreadIdType(CUpti_ActivityThreadIdType* type) {
    const lock held(self.mutex);
    *type = self.thread_ids;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) {
    const lock held(self.mutex);
    self.thread_ids = type;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc stamp) {
    const lock held(self.mutex);
    if (!self.enabled.empty()) abort();  // records would mix two clocks
    self.stamp = stamp;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
    const lock held(self.mutex);
    self.request = request;
    self.complete = complete;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    const lock held(self.mutex);
    const char* refused = std::getenv("STAND_IN_REFUSES_KERNELS");
    if (refused != nullptr && kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
        return CUPTI_ERROR_NOT_COMPATIBLE;
    }
    if (self.enabled.empty()) self.first = self.read();
    self.enabled.insert(kind);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    const lock held(self.mutex);
    self.enabled.erase(kind);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(std::uint32_t flags) {
    const lock held(self.mutex);
    if (self.complete == nullptr) return CUPTI_ERROR_INVALID_OPERATION;
    self.flush(flags == CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(std::uint8_t* bytes, std::size_t used,
                                       CUpti_Activity** record) {
    auto* next = reinterpret_cast<std::uint8_t*>(*record);
    next = next == nullptr ? bytes : next + size_of((*record)->kind);
    if (next >= bytes + used) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = reinterpret_cast<CUpti_Activity*>(next);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, std::uint32_t, std::size_t* dropped) {
    const lock held(self.mutex);
    *dropped = std::exchange(self.dropped, 0);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, std::uint32_t id, const char** name) {
    for (const api_call& call : api_calls) {
        if (call.domain != domain || call.id != id) continue;
        *name = call.name;
        return CUPTI_SUCCESS;
    }
    return CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiGetVersion(std::uint32_t* version) {
    *version = CUPTI_API_VERSION;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char** text) {
    *text = result == CUPTI_ERROR_NOT_COMPATIBLE ? "CUPTI_ERROR_NOT_COMPATIBLE" : "CUPTI_ERROR";
    return CUPTI_SUCCESS;
}

// libkineto's other code links to these. It must never run.
CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind, std::uint64_t) {
    abort();
}
CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind, std::uint64_t*) {
    abort();
}
CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute, std::size_t*, void*) { abort(); }
CUptiResult cuptiFinalize() { abort(); }
CUptiResult cuptiEnableCallback(std::uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain,
                                CUpti_CallbackId) {
    abort();
}
CUptiResult cuptiEnableDomain(std::uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain) {
    abort();
}

}  // extern "C"
