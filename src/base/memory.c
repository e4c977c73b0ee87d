#include "base/memory.h"

#include <stddef.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

enum { SURE_BYTES = 16 << 20 }; // not worth three system calls

bool memory_is_available(double bytes) {
    if (bytes <= SURE_BYTES)
        return true;
    struct sysinfo machine;
    if (sysinfo(&machine) == 0 &&
        bytes > ((double)machine.totalram + (double)machine.totalswap) * machine.mem_unit)
        return false;
    // Untouched pages cost nothing, and the kernel applies every limit that the allocation will
    // meet.
    void *trial =
        mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return trial != MAP_FAILED && munmap(trial, (size_t)bytes) == 0;
}

bool memory_check(double bytes, const char *what, Error *error) {
    return memory_is_available(bytes) ||
           fail(error, "%s would take %.1f GB, which is more memory than is available", what,
                1e-9 * bytes);
}
