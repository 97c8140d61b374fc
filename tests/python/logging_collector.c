/* An ITT collector that prints its calls. Intel's reference collector has no markers or
 * overlapped tasks. It uses ITT's plain interface, which finds each function by name. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    int flags;
    const char* name;
} domain;
typedef struct {
    unsigned long long a, b, c;
} id;

const char* __itt_api_version(void) { return "test"; }

domain* __itt_domain_create(const char* name) {
    domain* made = calloc(1, 256);
    made->flags = 1;
    made->name = strdup(name);
    return made;
}

char* __itt_string_handle_create(const char* name) { return strdup(name); }

static void say(const char* what, const char* name) {
    printf("%s%s\n", what, name);
    fflush(stdout);
}

void __itt_task_begin(domain* in, id task, id parent, const char* name) { say("begin ", name); }
void __itt_task_end(domain* in) { say("end", ""); }
void __itt_task_begin_overlapped(domain* in, id task, id parent, const char* name) {
    printf("open %s %llu\n", name, task.b);
}
void __itt_task_end_overlapped(domain* in, id task) { printf("close %llu\n", task.b); }
void __itt_marker(domain* in, id marker, const char* name, int scope) { say("marker ", name); }
void __itt_frame_begin_v3(domain* in, id* frame) { say("frame", ""); }
void __itt_frame_end_v3(domain* in, id* frame) { say("frame end", ""); }
void __itt_pause(void) { say("pause", ""); }
void __itt_resume(void) { say("resume", ""); }
