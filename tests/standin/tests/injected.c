// An injected library that tells what the driver lets it do.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

int cuDeviceGetCount(int *count);

static void *count_devices(void *label) {
    int count = 0, status = cuDeviceGetCount(&count);
    printf("%s %d %d\n", (char *)label, status, count);
    return NULL;
}

static void at_exit(void) { count_devices("exit"); }

int InitializeInjection(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, count_devices, "thread");
    pthread_join(thread, NULL);
    if (getenv("CALL_DIRECTLY")) count_devices("direct");
    return !atexit(at_exit);
}
