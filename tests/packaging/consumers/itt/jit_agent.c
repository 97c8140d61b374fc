// Stands in for VTune's JIT agent, which Intel's reference collector does not cover.
#include <jitprofiling.h>
#include <stdio.h>

unsigned int Initialize(void) { return iJIT_SAMPLING_ON; }

unsigned int NotifyEvent(unsigned int event, void* data) {
    if (event == iJVM_EVENT_TYPE_METHOD_LOAD_FINISHED) {
        printf("loaded %s\n", ((iJIT_Method_Load*)data)->method_name);
    }
    return 1;
}
