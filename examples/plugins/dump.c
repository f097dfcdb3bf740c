/* A plugin with Freeprocessing's interface: it appends each 3D write to dump.raw, and describes it on stderr.
 *
 *     h5shim lib --header > h5shim.h
 *     cc -shared -fPIC -I. dump.c -o libdump.so
 *     h5shim run --plugin 'pressure=./libdump.so' -- ./wave
 */
#define H5SHIM_FREEPROCESSING
#include <h5shim.h>
#include <stdio.h>

void metadata(const char *name, const size_t dims[3], int type) {
    fprintf(stderr, "dump: %s is %zux%zux%zu of type %d\n", name, dims[0], dims[1], dims[2], type);
}

void exec(const char *name, const void *buf, size_t bytes) {
    FILE *raw = fopen("dump.raw", "ab");
    int is_written = raw && fwrite(buf, 1, bytes, raw) == bytes;
    if ((raw && fclose(raw)) || !is_written) fprintf(stderr, "dump: cannot keep %s\n", name);
}

void file(const char *name) { fprintf(stderr, "dump: %s is open\n", name); }

void finish(const char *name) { fprintf(stderr, "dump: %s is closed\n", name); }
