/* reused_descriptors CUBIN SECONDS: again and again closes all descriptors, opens new ones, and checks that it has them. */

#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#include "c_engine.h"

enum { FILES = 6 };

int main(int count, char **arguments) {
    struct gpu gpu = open_gpu(arguments[1], 0);
    launch(&gpu, gpu.saxpy, 10);
    for (time_t end = time(0) + atoi(arguments[2]); time(0) <= end;) {
        for (int number = 3; number < 3 + 3 * FILES; number++) close(number);
        for (int index = 0; index < FILES; index++) CHECK(open(".", O_RDONLY) != 3 + index);
        for (int index = 0; index < FILES; index++) CHECK(fchdir(3 + index));
    }
    launch(&gpu, gpu.saxpy, 5);
}
