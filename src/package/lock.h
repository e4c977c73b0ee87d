// Advisory locks on folders, so that nobody loads an output while its files are being replaced.
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static inline bool folder_was_replaced(const char *folder, int descriptor) {
    struct stat named, held;
    return stat(folder, &named) == 0 && fstat(descriptor, &held) == 0 &&
           (named.st_ino != held.st_ino || named.st_dev != held.st_dev);
}

// `mode` is flock's. Returns a descriptor for folder_unlock, or -1 without the lock.
static inline int folder_lock(const char *folder, int mode) {
    for (int lock; (lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) >= 0;) {
        int fault = flock(lock, mode) == 0 ? 0 : errno;
        if (!fault && !folder_was_replaced(folder, lock))
            return lock;
        close(lock);
        if (fault && fault != EINTR)
            break;
    }
    return -1;
}

static inline void folder_unlock(int lock) {
    if (lock >= 0)
        close(lock);
}
