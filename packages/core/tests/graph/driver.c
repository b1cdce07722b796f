// Stands in for libcuda.so.1: it reports two GPUs, can do nothing else, and counts its starts.

#include <string.h>

enum { NOT_INITIALIZED = 3, NOT_SUPPORTED = 801 };

int starts;

int cuInit(unsigned flags) { return starts++, 0; }

int cuDriverGetVersion(int *version) { return *version = 13000, 0; }

int cuDeviceGetCount(int *count) { return starts ? (*count = 2, 0) : NOT_INITIALIZED; }

static int unsupported(void) { return NOT_SUPPORTED; }

int cuGetProcAddress_v2(const char *name, void **found, int version, long flags, int *status) {
    *found = !strcmp(name, "cuInit")               ? (void *)cuInit
             : !strcmp(name, "cuDriverGetVersion") ? (void *)cuDriverGetVersion
             : !strcmp(name, "cuDeviceGetCount")   ? (void *)cuDeviceGetCount
             : !strcmp(name, "cuGetProcAddress")   ? (void *)cuGetProcAddress_v2
                                                   : (void *)unsupported;
    if (status)
        *status = 0;
    return 0;
}
