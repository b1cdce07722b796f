// Read a chunk of files, so that Python gives up the GIL twice for all and not four times for each.
//
// `path` is the first of `count` paths that follow each other, each ended by a zero byte. A size of
// -1 leaves a file to reading.py, which reads it again and reports what is wrong.

#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

// From Python's stable ABI, so one build serves every version and needs none of its headers.
typedef struct PyObject PyObject;
PyObject *PyBytes_FromStringAndSize(const char *content, ssize_t size);
char *PyBytes_AsString(PyObject *bytes);
int PyList_SetItem(PyObject *list, ssize_t index, PyObject *item);

enum { OBJECT_HEAD = 32 };  // A `bytes` object starts at least this far before its content.

void measure(const char *path, int64_t count, int64_t *sizes) {
    for (int64_t row = 0; row < count; row++, path += strlen(path) + 1) {
        struct stat status;
        // Not glibc's stat(), which is missing before 2.33, where this build must run too.
        long failed = syscall(SYS_stat, path, &status);
        sizes[row] = !failed && S_ISREG(status.st_mode) && status.st_size ? status.st_size : -1;
    }
}

// Puts unfilled `bytes` objects into a list. This alone needs the GIL, and may leave an exception.
void allocate(PyObject *files, int64_t count, const int64_t *sizes, char **buffers) {
    for (int64_t row = 0; row < count; row++) {
        if (sizes[row] < 0)
            continue;
        PyObject *file = PyBytes_FromStringAndSize(NULL, sizes[row]);
        if (!file || PyList_SetItem(files, row, file))
            return;
        buffers[row] = PyBytes_AsString(file);
    }
}

// Gives the number of files that are left.
int fill(const char *path, int64_t count, int64_t *sizes, char *const *buffers) {
    int left = 0;
    for (int64_t row = 0; row < count; row++, path += strlen(path) + 1) {
        char beyond;  // Reached if the file has grown, or a network file system's size is stale.
        struct iovec parts[] = {{buffers[row], sizes[row]}, {&beyond, 1}};
        int file = sizes[row] < 0 ? -1 : open(path, O_RDONLY | O_CLOEXEC);
        if (file < 0 || readv(file, parts, 2) != sizes[row]) {
            sizes[row] = -1;
            left++;
        }
        if (file >= 0)
            close(file);
    }
    // The later files have pushed the objects out of the CPU's cache. Python would fetch them one
    // by one, with the GIL held.
    for (int64_t row = 0; row < count; row++)
        if (sizes[row] > 0)
            (void)*(volatile char *)(buffers[row] - OBJECT_HEAD);
    return left;
}

static int64_t nanoseconds(struct timespec time) { return time.tv_sec * 1000000000 + time.tv_nsec; }

// Each file's size, two times and inode. 0 leaves all of them to reading.py.
int date(const char *path, int64_t count, int64_t (*facts)[4]) {
    for (int64_t row = 0; row < count; row++, path += strlen(path) + 1) {
        struct stat status;
        if (syscall(SYS_stat, path, &status))
            return 0;
        facts[row][0] = status.st_size;
        facts[row][1] = nanoseconds(status.st_mtim);
        facts[row][2] = nanoseconds(status.st_ctim);
        facts[row][3] = status.st_ino;
    }
    return 1;
}
