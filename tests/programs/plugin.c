/* A plugin that prints each block, or with -DWRITES puts each in an HDF5 file of its own. */
#include <h5shim.h>
#include <stdio.h>

#ifdef WRITES
#include "common.h"

void h5shim_block(const struct h5shim_block *block) { write_file("from_plugin", *(const double *)block->data); }
#else
static int calls;

void h5shim_block(const struct h5shim_block *b) {
    printf("[%d, \"%s\", \"%s\", %d, %d, [", ++calls, b->file, b->path, b->type, b->mpi_rank);
    for (int a = 0; a < b->ndims; a++) printf("%s[%d, %d, %d]", a ? ", " : "", (int)b->shape[a], (int)b->start[a], (int)b->count[a]);
    printf("], \"");
    for (size_t n = 0; n < b->bytes; n++) printf("%02x", ((const unsigned char *)b->data)[n]);
    puts("\"]");
    fflush(stdout);
}
#endif
