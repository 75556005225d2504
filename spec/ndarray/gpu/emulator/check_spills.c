/* check_spills FILE...: compiles kernel texts, as the emulator keeps them, with NVRTC for an H100. Prints the registers
 * of each kernel, and fails if one does not compile or spills. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ndarray/base/alloc.h"
#include "ndarray/base/error.h"
#include "ndarray/gpu/cuda/offline.h"

static mx_status check_report(const char *path, const char *report) {
    static const char entry[] = "Compiling entry function '";
    for (const char *at = report; (at = strstr(at, entry));) {
        at += sizeof entry - 1;
        const char *spills = strstr(at, " bytes spill stores"), *used = strstr(at, "Used ");
        if (!spills || !used || strncmp(spills - 2, " 0", 2) != 0) return mx_fail(MX_ERR_DEVICE, "spills: %s", at);
        printf("%s: %.*s: %.*s\n", path, (int)strcspn(at, "'"), at, (int)strcspn(used, "\n"), used);
    }
    return MX_OK;
}

static mx_status check_file(const mx_cuda_offline *offline, const char *path) {
    char *text = NULL;
    FILE *file = fopen(path, "r");
    if (!file) return mx_fail(MX_ERR_IO, "cannot open it");
    mx_cuda_bytes cubin = {0}, report = {0};
    mx_status status = getdelim(&text, &(size_t){0}, '\0', file) > 0 ? offline->build_cubin(text, 90, &cubin, &report)
                                                                     : mx_fail(MX_ERR_IO, "cannot read it");
    if (status == MX_OK) status = check_report(path, report.data);
    mx_free(cubin.data);
    mx_free(report.data);
    free(text);
    fclose(file);
    return status;
}

int main(int count, char **paths) {
    const mx_gpu *table;
    void *module;
    const mx_cuda_offline *offline =
        mx_gpu_module(&table, &module) == MX_OK ? dlsym(module, "mx_cuda_offline_table") : NULL;
    if (!offline) {
        fputs("check_spills needs the CUDA module\n", stderr);
        return 1;
    }
    setlinebuf(stdout); /* Several may share it. */
    bool failed = false;
    for (int i = 1; i < count; i++) {
        if (check_file(offline, paths[i]) == MX_OK) continue;
        fprintf(stderr, "%s: %s\n", paths[i], mx_last_error());
        failed = true;
    }
    return failed;
}
