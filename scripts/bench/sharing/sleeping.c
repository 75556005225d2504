/* How much processor time a host burns while it sleeps between calls, as one does that draws 60 frames a second. */
#include <dirent.h>
#include <mxlua.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { SLEEPS = 100, SLEEP_NANOSECONDS = 16 * 1000 * 1000 };

static const char model[] = "local net = mx.nn.Sequential { mx.nn.Dense(256, 'relu'), mx.nn.Dense(10) }:initialize()\n"
                            "local x = mx.nd.ones { 128, 784 }\n"
                            "function frame() net(x) end";

static void check(mx_status status) {
    if (status == MX_OK) return;
    fprintf(stderr, "%s\n", mx_last_error());
    exit(EXIT_FAILURE);
}

/* The process's own clock lags for the threads that are running, so this adds up the clock of each. */
static double processor_milliseconds(void) {
    enum { THREAD_SCHEDULER_CLOCK = 6 }; /* Linux names a thread's clock by this and its id. */
    double total = 0;
    DIR *threads = opendir("/proc/self/task");
    if (!threads) {
        perror("/proc/self/task");
        exit(EXIT_FAILURE);
    }
    for (const struct dirent *entry; (entry = readdir(threads));) {
        const long id = strtol(entry->d_name, NULL, 10);
        struct timespec time;
        if (id > 0 && clock_gettime((clockid_t)(~id * 8 + THREAD_SCHEDULER_CLOCK), &time) == 0)
            total += (double)time.tv_sec * 1e3 + (double)time.tv_nsec * 1e-6;
    }
    closedir(threads);
    return total;
}

int main(void) {
    mxlua_vm *vm;
    check(mxlua_open(&(mxlua_config){0}, &vm));
    check(mxlua_run_string(vm, model));
    double burnt = 0;
    for (int i = 0; i < SLEEPS; i++) {
        check(mxlua_call(vm, "frame", NULL, 0, NULL, 0));
        const double before = processor_milliseconds();
        nanosleep(&(struct timespec){.tv_nsec = SLEEP_NANOSECONDS}, NULL);
        burnt += processor_milliseconds() - before;
    }
    printf("  %-44s%7.3f ms of CPU a sleep\n", "mxlua", burnt / SLEEPS);
    mxlua_close(vm);
    return EXIT_SUCCESS;
}
