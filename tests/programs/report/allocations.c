/* Linked into a program, counts the allocations of all its libraries, and prints the count at exit. */
#include <errno.h>
#include <stdio.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);
static _Atomic long count;

void *malloc(size_t size) { return count++, __libc_malloc(size); }
void *calloc(size_t items, size_t size) { return count++, __libc_calloc(items, size); }
void *realloc(void *old, size_t size) { return count++, __libc_realloc(old, size); }

int posix_memalign(void **memory, size_t alignment, size_t size) {
    count++;
    return (*memory = __libc_memalign(alignment, size)) ? 0 : ENOMEM;
}

__attribute__((destructor)) static void print_count(void) { printf("%ld\n", count); }
