// Sends a task and a compiled method straight to whichever collectors the environment names.
#include <ittnotify.h>
#include <jitprofiling.h>

#if !XSIGMA_HAS_ITTAPI
#error XSIGMA_HAS_ITTAPI did not reach the consumer
#endif

int main(void) {
    static char name[] = "compiled_method";
    iJIT_Method_Load method = {0};

    __itt_domain* domain = __itt_domain_create("consumer");
    __itt_task_begin(domain, __itt_null, __itt_null, __itt_string_handle_create("raw_task"));
    __itt_task_end(domain);

    if (iJIT_IsProfilingActive() == iJIT_SAMPLING_ON) {
        method.method_id = iJIT_GetNewMethodID();
        method.method_name = name;
        iJIT_NotifyEvent(iJVM_EVENT_TYPE_METHOD_LOAD_FINISHED, &method);
    }
    return 0;
}
