/* Another preloaded library: it announces each H5Dwrite or, with -DREFUSE, makes mprotect fail. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>

#ifdef REFUSE
int mprotect(void *address, size_t size, int protection) { return errno = EACCES, -1; }
#else
int H5Dwrite(long dataset, long type, long memory, long file, long dxpl, const void *buffer) {
    puts("interposed");
    return ((__typeof__(H5Dwrite) *)dlsym(RTLD_NEXT, "H5Dwrite"))(dataset, type, memory, file, dxpl, buffer);
}
#endif
