// Native frames for the Python tests to call through.
#include <pthread.h>
#include <ucontext.h>

#include "probe.h"
#include "processor.h"

typedef uint32_t (*Function)(void);

void call(Function function) {
    function();
    KEEP_FRAME();
}

static void *start(void *function) {
    uintptr_t result = ((Function)function)();
    KEEP_FRAME();
    return (void *)result;
}

uint32_t call_on_new_thread(Function function) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, start, function);
    pthread_join(thread, &result);
    return (uintptr_t)result;
}

void call_from_jit_code(Function function) { ((void (*)(Function))new_jit_function())(function); }

static Function pending;
static uint32_t result;
static void run_pending(void) { result = pending(); }

uint32_t call_on_other_stack(Function function) {
    static char stack[1 << 18];
    ucontext_t outer, inner;
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    inner.uc_link = &outer;
    pending = function;
    makecontext(&inner, run_pending, 0);
    swapcontext(&outer, &inner);
    return result;
}

void call_for_ever(Function function) {
    for (;;) function();
}
