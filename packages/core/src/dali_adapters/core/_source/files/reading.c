// Read a chunk of files, so that Python gives up the GIL twice for all and not four times for each.
//
// A size of -1 leaves a file to reading.py, which reads it again and reports what is wrong.

#include <fcntl.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

void measure(const char *const *paths, int64_t count, int64_t *sizes) {
    for (int64_t row = 0; row < count; row++) {
        struct stat status;
        // Not glibc's stat(), which is missing before 2.33, where this build must run too.
        long failed = syscall(SYS_stat, paths[row], &status);
        sizes[row] = !failed && S_ISREG(status.st_mode) && status.st_size ? status.st_size : -1;
    }
}

void fill(const char *const *paths, int64_t count, int64_t *sizes, char *const *buffers) {
    for (int64_t row = 0; row < count; row++) {
        if (sizes[row] < 0)
            continue;
        char beyond;  // Reached if the file has grown, or a network file system's size is stale.
        struct iovec parts[] = {{buffers[row], sizes[row]}, {&beyond, 1}};
        int file = open(paths[row], O_RDONLY | O_CLOEXEC);
        if (file < 0 || readv(file, parts, 2) != sizes[row])
            sizes[row] = -1;
        if (file >= 0)
            close(file);
    }
}

static int64_t nanoseconds(struct timespec time) { return time.tv_sec * 1000000000 + time.tv_nsec; }

// Each file's size and two times. 0 leaves all of them to reading.py.
int date(const char *const *paths, int64_t count, int64_t (*facts)[3]) {
    for (int64_t row = 0; row < count; row++) {
        struct stat status;
        if (syscall(SYS_stat, paths[row], &status))
            return 0;
        facts[row][0] = status.st_size;
        facts[row][1] = nanoseconds(status.st_mtim);
        facts[row][2] = nanoseconds(status.st_ctim);
    }
    return 1;
}
