// Preloaded, this hides _dl_find_object, which glibc lacks before 2.35.
#define _GNU_SOURCE
#include <dlfcn.h>

#include "processor.h"

void *dlsym(void *handle, const char *name) {
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC);
    return strcmp(name, "_dl_find_object") ? real(handle, name) : NULL;
}
