/* Loaded into a server, this keeps in $SYNCED_FOLDER each file as it was at its last sync.
   That is all that a power cut is sure to leave. Each sync also takes a while, as on a slow disk. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int fsync(int file) {
    char link[64], path[PATH_MAX] = "", partial[PATH_MAX], kept[PATH_MAX], bytes[65536];
    const char *folder = getenv("SYNCED_FOLDER");
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, ".db")) return 0;
    snprintf(partial, sizeof partial, "%s/partial-%d", folder, gettid());
    snprintf(kept, sizeof kept, "%s%s", folder, strrchr(path, '/'));

    /* Through the caller's own handle, since closing another would drop SQLite's locks. */
    int copy = open(partial, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    ssize_t size;
    for (off_t at = 0; (size = pread(file, bytes, sizeof bytes, at)) > 0; at += size)
        if (write(copy, bytes, size) != size) return -1;
    close(copy);
    usleep(30000);
    return rename(partial, kept);
}

int fdatasync(int file) { return fsync(file); }
