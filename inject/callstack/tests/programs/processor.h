// Machine code for the tests. Each function calls its argument.
#include <string.h>
#include <sys/mman.h>

#ifdef __aarch64__
#define FIRST_GLIBC "GLIBC_2.17"
// stp x29, x30, [sp, #-16]!; blr x0; ldp x29, x30, [sp], #16; ret
static const unsigned jit_code[] = {0xa9bf7bfd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#define JIT_RETURN_OFFSET 8
#define ENTER "stp x29, x30, [sp, #-16]!\n"
#define SAVED_RETURN_ADDRESS ".cfi_offset x30, -8\n"
#define WILD_FRAME_POINTER "mov x29, #-64; .cfi_def_cfa x29, 16\n"
#define CALL_AND_RETURN "blr x0; ldp x29, x30, [sp], #16; ret\n"
#else
#define FIRST_GLIBC "GLIBC_2.2.5"
// push rax; call rdi; pop rax; ret
static const unsigned char jit_code[] = {0x50, 0xff, 0xd7, 0x58, 0xc3};
#define JIT_RETURN_OFFSET 3
#define ENTER "push %rbp\n"
#define SAVED_RETURN_ADDRESS ""
#define WILD_FRAME_POINTER "mov $-64, %rbp; .cfi_def_cfa %rbp, 16\n"
#define CALL_AND_RETURN "call *%rdi; pop %rbp; ret\n"
#endif

// A copy of `jit_code` that belongs to no file.
static inline char *new_jit_function(void) {
    char *page = mmap(NULL, sizeof jit_code, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, jit_code, sizeof jit_code);
    __builtin___clear_cache(page, page + sizeof jit_code);
    return page;
}
