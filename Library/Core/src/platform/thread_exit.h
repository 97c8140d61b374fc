// The list behind at_thread_exit(), which each system keeps in one slot of a thread.
#pragma once

#include <memory>

namespace xsigma::detail::platform {

struct exit_call {
    void (*callback)(void*);
    void* value;
    void* earlier;  // another exit_call, or null

    static void run_all(void* last) noexcept {
        while (const std::unique_ptr<exit_call> call{static_cast<exit_call*>(last)}) {
            last = call->earlier;
            call->callback(call->value);
        }
    }
};

}  // namespace xsigma::detail::platform
