// What the runtime asks of the operating system and the CPU.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// A generated library makes the runtime `static`, so that two models link into one program.
#ifndef KT_LINKAGE
#define KT_LINKAGE
#endif

enum { KT_MAX_THREADS = 1024 };

// The smaller of the affinity mask and the cgroup quota.
KT_LINKAGE int kt_default_threads(void);

// The CPUs that the cgroup quota amounts to, rounded up, or 0 for no quota. `membership` and
// `mount` are normally /proc/self/cgroup and /sys/fs/cgroup.
KT_LINKAGE int kt_cpu_quota(const char *membership, const char *mount);

// A feature that the named instruction set needs and this CPU lacks, or NULL.
KT_LINKAGE const char *kt_missing_feature(const char *instruction_set);

// Zeroed, page-aligned and already mapped, in huge pages where the system has them. NULL when
// there is no memory. A size of 0 will do.
KT_LINKAGE void *kt_allocate(size_t bytes);

// The first `bytes` of a file, read-only, at an address that allows huge pages. The first
// `hot_bytes` are mapped at once, because a CPU drops a prefetch from a page that is not.
KT_LINKAGE void *kt_map(int file, size_t bytes, size_t hot_bytes);

KT_LINKAGE void kt_release(void *memory, size_t bytes); // from either of the two; accepts NULL

KT_LINKAGE double kt_seconds(void); // on a clock that never goes back
