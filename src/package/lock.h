// Advisory locks on folders, so that nobody loads an output while its files are being replaced.
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

// `mode` is flock's. Returns a descriptor for folder_unlock, or -1 without the lock.
static inline int folder_lock(const char *folder, int mode) {
    int lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    while (lock >= 0 && flock(lock, mode) != 0) {
        if (errno != EINTR) {
            close(lock);
            return -1;
        }
    }
    return lock;
}

static inline void folder_unlock(int lock) {
    if (lock >= 0)
        close(lock);
}
