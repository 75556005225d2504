#include "ndarray/base/processors.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ndarray/base/cpu.h"

enum { MOST_PROCESSORS = 8192 }; /* Linux's own limit. */

static bool list_has(const char *list, const char *item) {
    const size_t length = strlen(item);
    for (const char *at = list; (at = strstr(at, item)); at += length)
        if ((at == list || at[-1] == ',') && (at[length] == ',' || !at[length])) return true;
    return false;
}

/* Reads up to two numbers from the start of a file. Those that are missing, or are the word "max", stay as they are. */
static void read_numbers(const char *folder, const char *name, long long *first, long long *second) {
    char path[PATH_MAX + NAME_MAX], text[64];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return;
    char *rest = fgets(text, sizeof text, file);
    if (rest) *first = strtoll(text, &rest, 10);
    if (rest && second) *second = strtoll(rest, NULL, 10);
    fclose(file);
}

static int64_t quota_of(const char *folder, bool is_version_2) {
    long long quota = 0, period = 0;
    if (is_version_2) {
        read_numbers(folder, "cpu.max", &quota, &period);
    } else {
        read_numbers(folder, "cpu.cfs_quota_us", &quota, NULL);
        if (quota > 0) read_numbers(folder, "cpu.cfs_period_us", &period, NULL);
    }
    return quota > 0 && period > 0 ? mx_ceil_div(quota, period) : INT_MAX;
}

/* A mount shows its hierarchy from `root` down, which in a container is often the container's own group. */
static int64_t quota_under(const char *mount_point, const char *root, const char *group, bool is_version_2) {
    const size_t hidden = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strncmp(group, root, hidden) != 0 || (group[hidden] && group[hidden] != '/')) return INT_MAX;
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s%s/", mount_point, group + hidden) >= PATH_MAX) return INT_MAX;
    int64_t least = INT_MAX;
    for (char *slash; (slash = strrchr(folder + strlen(mount_point), '/'));) {
        *slash = '\0';
        least = mx_min(least, quota_of(folder, is_version_2));
    }
    return least;
}

/* mountinfo writes a space or a backslash in a path as a backslash and three octal digits. */
static char *unescape(char *path) {
    char *to = path;
    for (const char *from = path; *from; to++) {
        const bool is_escape = from[0] == '\\' && strspn(from + 1, "01234567") >= 3;
        *to = (char)(is_escape ? (from[1] - '0') * 64 + (from[2] - '0') * 8 + from[3] - '0' : from[0]);
        from += is_escape ? 4 : 1;
    }
    *to = '\0';
    return path;
}

/* A line is "id parent device root mount-point options... - type source options". */
static int64_t quota_in_mount(char *line, const char *group, bool is_version_2) {
    char *tail = strstr(line, " - ");
    if (!tail) return INT_MAX;
    tail += strlen(" - ");
    const char *type = strsep(&tail, " ");
    strsep(&tail, " ");
    const char *options = strsep(&tail, "\n");
    if (!options || strcmp(type, is_version_2 ? "cgroup2" : "cgroup") != 0) return INT_MAX;
    if (!is_version_2 && !list_has(options, "cpu")) return INT_MAX;
    for (int i = 0; i < 3; i++) strsep(&line, " ");
    char *root = strsep(&line, " "), *mount_point = strsep(&line, " ");
    return mount_point ? quota_under(unescape(mount_point), unescape(root), group, is_version_2) : INT_MAX;
}

static int64_t quota_of_group(const char *mounts, const char *group, bool is_version_2) {
    FILE *file = fopen(mounts, "re");
    if (!file) return INT_MAX;
    int64_t least = INT_MAX;
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, file) > 0;)
        least = mx_min(least, quota_in_mount(line, group, is_version_2));
    free(line);
    fclose(file);
    return least;
}

/* A line is "hierarchy:controllers:group", with no controllers in version 2. */
int mx_cgroup_processors(const char *groups, const char *mounts) {
    FILE *file = fopen(groups, "re");
    if (!file) return INT_MAX;
    int64_t least = INT_MAX;
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, file) > 0;) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (group && (!*controllers || list_has(controllers, "cpu")))
            least = mx_min(least, quota_of_group(mounts, group, !*controllers));
    }
    free(line);
    fclose(file);
    return (int)least;
}

int mx_processor_quota(void) { return mx_cgroup_processors("/proc/self/cgroup", "/proc/self/mountinfo"); }

int mx_available_processors(void) {
    cpu_set_t allowed[MOST_PROCESSORS / CPU_SETSIZE];
    const bool is_known = sched_getaffinity(0, sizeof allowed, allowed) == 0;
    const int64_t count = is_known ? CPU_COUNT_S(sizeof allowed, allowed) : sysconf(_SC_NPROCESSORS_ONLN);
    return count > 1 ? (int)mx_min(count, mx_processor_quota()) : 1;
}
