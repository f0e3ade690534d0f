/* A stand-in for libcuda with one H100 and CUDA 13.0. Variables say how it starts, and what it does with a module. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int number(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

int cuInit(void) { return number("FAKE_INIT") < 0 ? (abort(), 0) : number("FAKE_INIT"); }
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name) { strcpy(name, "NVIDIA H100 80GB HBM3"); return 0; }
int cuDeviceGetAttribute(int *value, int key) { *value = key == 75 ? 9 : 0; return 0; }
int cuDevicePrimaryCtxRetain(void) { return 0; }
int cuCtxSetCurrent(void) { return 0; }
int cuModuleUnload(void) { return 0; }

/* Goes by the target of the fatbin's first entry. */
int cuModuleLoadDataEx(void **module, const unsigned *fatbin) {
    int target = fatbin[11];
    if (target == number("FAKE_CRASH")) abort();
    if (target == number("FAKE_HANG")) pause();
    return target == 90 || target == number("FAKE_LOADS") ? 0 : 209;
}
