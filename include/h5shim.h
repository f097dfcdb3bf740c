/* The plugin interface of h5shim. A plugin is a shared library that exports `h5shim_block` or `exec`.
 * Its functions are called in the writing thread, one at a time. Pointers are valid during the call only. */
#ifndef H5SHIM_H
#define H5SHIM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Values are in native byte order. */
enum h5shim_type {
    H5SHIM_INT8, H5SHIM_INT16, H5SHIM_INT32, H5SHIM_INT64,
    H5SHIM_UINT8, H5SHIM_UINT16, H5SHIM_UINT32, H5SHIM_UINT64,
    H5SHIM_FLOAT32, H5SHIM_FLOAT64, H5SHIM_FLOAT16,
    H5SHIM_COMPLEX64, H5SHIM_COMPLEX128, H5SHIM_BOOL
};

/* One box of one successful write. A selection that is no box comes row by row, and a compound member by member. */
struct h5shim_block {
    size_t size;           /* of this struct, which later releases may extend */
    const char *file;      /* absolute */
    const char *path;      /* from the file's root */
    const char *member;    /* of a compound type; otherwise "" */
    int type;              /* an enum h5shim_type: the type in the program's memory */
    int ndims;             /* 0 for a scalar */
    const uint64_t *shape; /* the dataset's extent: ndims numbers, slowest axis first */
    const uint64_t *start; /* the box's first cell */
    const uint64_t *count; /* the box's shape */
    const void *data;      /* the box's values, packed in row-major order */
    size_t bytes;
    int mpi_rank;          /* -1 outside MPI and Slurm */
};

void h5shim_block(const struct h5shim_block *block);

/* Freeprocessing's functions. Define H5SHIM_FREEPROCESSING to have them declared.
 * `file` and `finish` also serve a plugin that exports `h5shim_block`. */
#ifdef H5SHIM_FREEPROCESSING
void exec(const char *name, const void *buf, size_t bytes);
void metadata(const char *name, const size_t dims[3], int type);
void file(const char *name);
void finish(const char *name);
#endif

#ifdef __cplusplus
}
#endif
#endif
