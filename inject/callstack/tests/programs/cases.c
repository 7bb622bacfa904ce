// Native stacks in awkward places. The first argument names the case.
#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#include "probe.h"
#include "processor.h"

static __thread const char *stack;
// The address at which a signal stopped the program. Our frame for it is one higher, like a return address.
static void *interrupted;

NOINLINE static void take(void) { stack = probe_text(probe_capture()); }

static int lines(const char *text) {
    int count = 0;
    while ((text = strchr(text, '\n'))) text++, count++;
    return count;
}

// Expects glibc's frames, and the probe's own.
NOINLINE static void take_and_compare(void) {
    void *frames[256];
    int count = backtrace(frames, 256);
    const char *text = stack = probe_text(probe_capture());
    CHECK(lines(text) == count + 1);
    text = strchr(text, '\n') + 1;
    for (int i = 1; i < count; i++) {
        Dl_info info;
        struct link_map *map;
        unsigned long address;
        text = strchr(text, '\n') + 1;
        CHECK(dladdr1(frames[i], &info, (void **)&map, RTLD_DL_LINKMAP));
        CHECK(sscanf(memrchr(text, '\t', strchr(text, '\n') - text), "%lu", &address) == 1);
        CHECK(address == (unsigned long)frames[i] - map->l_addr + (frames[i] == interrupted));
    }
}

// Loads each library in turn from the same relative path, and prints its frame.
static void reload(char **paths) {
    void *first = NULL;
    for (; *paths; paths++) {
        if (!strcmp(*paths, "prepare")) probe_prepare(), paths++;
        unlink("./plugin.so");
        CHECK(link(*paths, "./plugin.so") == 0);
        void *library = dlopen("./plugin.so", RTLD_NOW);
        void (*plugin)(void (*)(void)) = dlsym(library, "plugin");
        first = first ? first : (void *)plugin;
        plugin(take_and_compare);
        const char *frame = strchr(strchr(stack, '\n') + 1, '\n') + 1;
        printf("%d\t%.*s\n", plugin == first, (int)strcspn(frame, "\n"), frame);
        dlclose(library);
    }
}

static void jit(void) {
    char *function = new_jit_function(), last[64];
    ((void (*)(void (*)(void)))function)(take);
    sprintf(last, "native\t\t\t%lu\n", (unsigned long)function + JIT_RETURN_OFFSET);
    CHECK(lines(stack) == 3 && strstr(stack, last));
}

// Unwind data that leads far out of the stack, or nowhere, and a function without any.
void wild_offset(void (*)(void)), wild_pointer(void (*)(void)), standing_still(void (*)(void)), bare(void (*)(void));
#define DESCRIBED(frame) ".cfi_startproc\n" ENTER SAVED_RETURN_ADDRESS frame CALL_AND_RETURN ".cfi_endproc\n"
__asm__(".pushsection .text\n.balign 4\n"
        "wild_offset:" DESCRIBED(".cfi_def_cfa_offset 0x7ffffff0\n")
        "wild_pointer:" DESCRIBED(WILD_FRAME_POINTER)
        "standing_still:" DESCRIBED(".cfi_def_cfa_offset 0\n")
        "bare:" ENTER CALL_AND_RETURN
        ".popsection");

static void bad_data(void) {
    void (*functions[])(void (*)(void)) = {wild_offset, wild_pointer, standing_still, bare};
    for (int i = 0; i < 4; i++) {
        functions[i](take);
        CHECK(lines(stack) == 3);
    }
}

static volatile int size = 100;
static void escape(void *data) { __asm__ volatile("" : : "r"(data) : "memory"); }

NOINLINE static void realigned(void) {
    _Alignas(256) char aligned[256];
    escape(aligned), escape(alloca(size));
    take_and_compare();
    KEEP_FRAME();
}

NOINLINE static void large(void) {
    char buffer[300000];
    escape(buffer);
    realigned();
    KEEP_FRAME();
}

NOINLINE static void shapes(int depth) {
    escape(alloca(size + depth));
    depth ? shapes(depth - 1) : large();
    KEEP_FRAME();
}

static void on_fault(int number, siginfo_t *info, void *context) {
    mcontext_t *saved = &((ucontext_t *)context)->uc_mcontext;
#ifdef __aarch64__
    interrupted = (void *)saved->pc;
#else
    interrupted = (void *)saved->gregs[REG_RIP];
#endif
    take_and_compare();
    // The probe, take_and_compare, this handler, the signal, read_from, fault, main, and the program's start.
    CHECK(lines(stack) > 7);
    _exit(0);
}

NOINLINE static int read_from(volatile int *address) { return *address; }

NOINLINE static void fault(void) {
    static int *volatile nowhere;
    // With this the frame is found through the frame pointer, which the signal's frame must restore.
    escape(alloca(size));
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    exit(1 + read_from(nowhere));
}

#ifdef __aarch64__
#include <sys/auxv.h>

// Prints whether return addresses on the stack have signatures. Any one of them can be zero by chance.
NOINLINE static void signatures(int depth, uintptr_t all) {
    all |= ((volatile uintptr_t *)__builtin_frame_address(0))[1];
    if (depth) signatures(depth - 1, all);
    else take_and_compare(), fputs(all >> 48 ? "signed" : "plain", stdout);
    KEEP_FRAME();
}

#pragma GCC push_options
#pragma GCC target("+sve")
#include <arm_sve.h>

NOINLINE static void vector_on_stack(void) {
    svint64_t vector = svdup_s64(size);
    __asm__ volatile("" : : "r"(&vector) : "memory");
    take_and_compare();
    KEEP_FRAME();
}

// A function that takes a vector saves vector registers. This one has a frame pointer too.
NOINLINE static svint64_t vector_in_register(svint64_t vector) {
    __asm__ volatile("" : : "r"(alloca(size)) : "memory");
    vector_on_stack();
    return vector;
}

NOINLINE static void vectors(void) { size = svaddv_s64(svptrue_b64(), vector_in_register(svdup_s64(size))); }
#pragma GCC pop_options
#endif

static void coroutine(void) {
    ucontext_t outer, inner;
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = malloc(1 << 18), .ss_size = 1 << 18};
    inner.uc_link = &outer;
    makecontext(&inner, take, 0);
    swapcontext(&outer, &inner);
    CHECK(lines(stack) == 0);
}

NOINLINE static void descend(int depth) {
    depth ? descend(depth - 1) : take();
    KEEP_FRAME();
}

static void deep(void) {
    descend(200);
    int others = lines(stack) - 200;
    descend(256 - others);
    CHECK(lines(stack) == 256 && !strstr(stack, "truncated"));
    descend(257 - others);
    CHECK(lines(stack) == 257 && strstr(stack, "truncated") && strstr(stack, "libprobe"));
}

static pthread_key_t key;
static void while_exiting(void *unused) { take_and_compare(); }

static void *worker(void *unused) {
    pthread_setspecific(key, &key);
    for (int depth = 0; depth < 40; depth++) descend(depth);
    return (void *)stack;
}

static void threads(void) {
    pthread_t ids[32];
    void *stacks[32];
    pthread_key_create(&key, while_exiting);
    for (int i = 0; i < 32; i++) pthread_create(&ids[i], NULL, worker, NULL);
    for (int i = 0; i < 32; i++) pthread_join(ids[i], &stacks[i]);
    for (int i = 0; i < 32; i++) CHECK(stacks[i] == stacks[0] && lines(stacks[i]) > 40);
}

static sem_t held, released;
static int hold(struct dl_phdr_info *info, size_t size, void *unused) { return sem_post(&held), sem_wait(&released), 1; }
static void *holder(void *unused) { return dl_iterate_phdr(hold, NULL), NULL; }
NOINLINE static pthread_t start_holder(void) {
    pthread_t id;
    pthread_create(&id, NULL, holder, NULL);
    sem_wait(&held);
    return id;
}

// A seen stack needs neither memory nor the sink, nor the loader's lock, which another thread keeps.
static void warm(void) {
    alarm(20);
    uint64_t steps = 0;
    for (volatile int round = 0; round < 100; round++) {
        if (round == 1) start_holder(), steps = probe_slow_steps();
        descend(20);
    }
    CHECK(steps > 0 && probe_slow_steps() == steps);
    _exit(0);
}

static uint32_t taken;
static int is_held;
static void try_to_take(void) {
    if (is_held) taken = probe_capture();
    else take_and_compare();
    KEEP_FRAME();
}

// Prints whether a new stack could be taken while another thread kept the loader's lock. Afterwards it must be whole.
static void locked_out(const char *path) {
    alarm(20);
    void (*plugin)(void (*)(void)) = dlsym(dlopen(path, RTLD_NOW), "plugin");
    probe_prepare();
    pthread_t id = start_holder();
    // A thousand waits would outlast the alarm.
    for (volatile int round = 0; round <= 1000; round++) {
        if (!(is_held = round < 1000)) sem_post(&released), pthread_join(id, NULL);
        plugin(try_to_take);
    }
    fputs(taken ? "taken" : "lost", stdout);
}

int main(int argc, char **argv) {
    sem_init(&held, 0, 0), sem_init(&released, 0, 0);
    void *frames[1];
    // This loads libgcc, which must not take a library's place later.
    backtrace(frames, 1);
    take_and_compare();
    if (!strcmp(argv[1], "reload")) reload(argv + 2);
    else if (!strcmp(argv[1], "jit")) jit();
    else if (!strcmp(argv[1], "bad_data")) bad_data();
    else if (!strcmp(argv[1], "coroutine")) coroutine();
    else if (!strcmp(argv[1], "deep")) deep();
    else if (!strcmp(argv[1], "threads")) threads();
    else if (!strcmp(argv[1], "warm")) warm();
    else if (!strcmp(argv[1], "locked_out")) locked_out(argv[2]);
    else if (!strcmp(argv[1], "shapes")) shapes(3);
    else if (!strcmp(argv[1], "signal")) fault();
#ifdef __aarch64__
    else if (!strcmp(argv[1], "signed")) signatures(20, 0);
    else if (!strcmp(argv[1], "vectors")) getauxval(AT_HWCAP) & HWCAP_SVE ? vectors() : (void)0;
#endif
    else return 2;
}
