// Finding, checking and mapping a model's weight file.
#include "model.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(sizeof(KtWeightHeader) == 64, "the first tensor follows the header");

// The kernel's own record gives an absolute path, however the library was found.
static bool kt_find_weights(const KtModel *model, char path[PATH_MAX]) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return false;
    bool is_found = false;
    char line[PATH_MAX + 128];
    while (!is_found && fgets(line, sizeof line, maps)) { // start-end ... /path
        char *rest;
        uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, NULL, 16);
        const char *file = strchr(line, '/');
        if (file && start <= (uintptr_t)model && (uintptr_t)model < end) {
            int folder = (int)(strrchr(file, '/') - file);
            is_found =
                snprintf(path, PATH_MAX, "%.*s/%s", folder, file, model->weights_name) < PATH_MAX;
        }
    }
    fclose(maps);
    return is_found;
}

// NULL, or what is wrong with the file.
static const char *kt_weights_fault(const KtModel *model, int file) {
    KtWeightHeader header;
    struct stat status;
    ssize_t size = pread(file, &header, sizeof header, 0);
    if (size < 0 || fstat(file, &status) != 0)
        return strerror(errno);
    size_t compared = (size_t)size < sizeof header.magic ? (size_t)size : sizeof header.magic;
    if (memcmp(header.magic, KT_WEIGHT_MAGIC, compared) != 0)
        return "it is not a Kintune weight file";
    if ((size_t)size < sizeof header || (uint64_t)status.st_size < header.bytes)
        return "it is truncated";
    if (header.version != KT_WEIGHT_VERSION)
        return "its format is that of another version of Kintune";
    if (memcmp(header.identity, model->identity, sizeof header.identity) != 0)
        return "it belongs to another model, or to another build of this one";
    if (header.bytes != model->weight_bytes || (uint64_t)status.st_size != header.bytes)
        return "it has the wrong size";
    return NULL;
}

KT_LINKAGE void *kt_weights_open(const KtModel *model, const char *path, KtMessage message) {
    char beside[PATH_MAX];
    if (!path && !kt_find_weights(model, beside)) {
        snprintf(message.text, message.size, "cannot tell where %s is: give its path",
                 model->weights_name);
        return NULL;
    }
    path = path ? path : beside;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    const char *fault = file < 0 ? strerror(errno) : kt_weights_fault(model, file);
    void *weights = fault ? NULL : kt_map(file, model->weight_bytes, model->hot_weight_bytes);
    if (!weights) {
        snprintf(message.text, message.size, "cannot use the weight file %s: %s", path,
                 fault ? fault : strerror(errno));
    }
    if (file >= 0)
        close(file);
    return weights;
}
