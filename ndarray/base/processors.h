/* How many processors this process may keep busy. */
#pragma once

/* The smaller of what the calling thread's affinity and the process's control groups allow. At least 1. */
int mx_available_processors(void);

/* What its control groups alone allow, or INT_MAX. */
int mx_processor_quota(void);

/* The tightest CPU quota, in processors rounded up, of the control groups (version 1 or 2) that the file `groups` names
 * and of their ancestors; INT_MAX if there is none. The two files have the formats of /proc/self/cgroup and
 * /proc/self/mountinfo. */
int mx_cgroup_processors(const char *groups, const char *mounts);
