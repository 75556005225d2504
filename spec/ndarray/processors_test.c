#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>

#include "check.h"
#include "ndarray/base/processors.h"

#define ROOT_MOUNT "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"

/* Makes the folders on the way too. */
static void write_file(const char *path, const char *text) {
    char folder[PATH_MAX];
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, 0700);
    }
    FILE *file = fopen(path, "w");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static int processors_of(const char *groups, const char *mounts) {
    write_file("cgroup", groups);
    write_file("mountinfo", mounts);
    return mx_cgroup_processors("cgroup", "mountinfo");
}

TEST(takes_the_tightest_quota_of_nested_groups) {
    const char *mounts = ROOT_MOUNT "30 22 0:26 / v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";
    write_file("v2/pods/cpu.max", "800000 100000\n");
    write_file("v2/pods/a/cpu.max", "125000 50000\n");
    write_file("v2/pods/a/job/cpu.max", "max 100000\n");
    write_file("v2/pods/b/cpu.max", "1000 100000\n");
    write_file("v2/pods/c/cpu.max", "1600000 100000\n");
    CHECK_EQUAL(processors_of("0::/pods/a/job\n", mounts), 3);
    CHECK_EQUAL(processors_of("0::/pods/b\n", mounts), 1);
    CHECK_EQUAL(processors_of("0::/pods/c\n", mounts), 8);
    CHECK_EQUAL(processors_of("0::/\n", mounts), INT_MAX);
}

TEST(finds_the_quota_at_the_root_of_a_namespace) {
    write_file("own group/cpu.max", "200000 100000\n");
    CHECK_EQUAL(processors_of("0::/\n", "30 22 0:26 / own\\040group rw - cgroup2 cgroup rw\n"), 2);
}

TEST(reads_version_1_as_a_container_mounts_it) {
    const char *mounts = ROOT_MOUNT "31 22 0:27 /docker/ab cpuset ro - cgroup cgroup rw,cpuset\n"
                                    "32 22 0:28 /docker/ab cpu ro master:9 - cgroup cgroup rw,cpu,cpuacct\n";
    write_file("cpuset/cpu.cfs_quota_us", "100000\n");
    write_file("cpuset/cpu.cfs_period_us", "100000\n");
    write_file("cpu/cpu.cfs_quota_us", "400000\n");
    write_file("cpu/cpu.cfs_period_us", "100000\n");
    write_file("cpu/job/cpu.cfs_quota_us", "-1\n");
    write_file("cpu/job/cpu.cfs_period_us", "100000\n");
    CHECK_EQUAL(processors_of("5:cpuset:/docker/ab\n4:cpu,cpuacct:/docker/ab/job\n0::/\n", mounts), 4);
    CHECK_EQUAL(processors_of("4:cpu,cpuacct:/docker/abc\n", mounts), INT_MAX);
}

TEST(sees_no_quota_in_missing_or_damaged_files) {
    CHECK_EQUAL(mx_cgroup_processors("absent", "absent"), INT_MAX);
    write_file("bad/cpu.max", "100000 0\n");
    CHECK_EQUAL(processors_of("\n:\n0::/", "\n - \n1 - cgroup2 a b\n1 1 0:1 / bad rw - cgroup2 a b"), INT_MAX);
}

TEST(follows_affinity) {
    cpu_set_t before, one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_getaffinity(0, sizeof before, &before) == 0 && sched_setaffinity(0, sizeof one, &one) == 0);
    CHECK_EQUAL(mx_available_processors(), 1);
    CHECK(sched_setaffinity(0, sizeof before, &before) == 0);
    const int quota = mx_processor_quota();
    CHECK_EQUAL(mx_available_processors(), quota < CPU_COUNT(&before) ? quota : CPU_COUNT(&before));
}
