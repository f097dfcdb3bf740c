/* MPI ranks that use HDF5 well or badly, as the argument says:
 *
 * collective   each rank writes its columns of a shared dataset, together
 * independent  the same, each on its own
 * punctual     collective, after all have computed for a while
 * late         the same, but only rank 1 computes
 * even         a compressed file per rank
 * uneven       the same, but rank 1 writes nearly everything
 */
#include <hdf5.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define STEPS 4
#define SIDE 128

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const char *mode = argv[1];
    int is_shared = !strstr(mode, "even");
    hsize_t rows = !strcmp(mode, "uneven") && rank == 1 ? 64 * SIDE : SIDE, mine[] = {rows, SIDE};
    double *values = malloc(rows * SIDE * sizeof *values);
    for (hsize_t n = 0; n < rows * SIDE; n++) values[n] = rand() % 1000 / 7.0;

    hid_t fapl = H5Pcreate(H5P_FILE_ACCESS), dcpl = H5Pcreate(H5P_DATASET_CREATE), dxpl = H5Pcreate(H5P_DATASET_XFER);
    char name[32] = "shared.h5";
    if (is_shared) {
        H5Pset_fapl_mpio(fapl, MPI_COMM_WORLD, MPI_INFO_NULL);
        H5Pset_dxpl_mpio(dxpl, strcmp(mode, "independent") ? H5FD_MPIO_COLLECTIVE : H5FD_MPIO_INDEPENDENT);
    } else {
        snprintf(name, sizeof name, "rank%d.h5", rank);
        H5Pset_chunk(dcpl, 2, (hsize_t[]){SIDE, SIDE});
        H5Pset_deflate(dcpl, 6);
    }
    hid_t file = H5Fcreate(name, H5F_ACC_TRUNC, H5P_DEFAULT, fapl), memory = H5Screate_simple(2, mine, NULL);
    hid_t space = H5Screate_simple(2, (hsize_t[]){rows, is_shared ? ranks * SIDE : SIDE}, NULL);
    H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){0, is_shared ? rank * SIDE : 0}, NULL, mine, NULL);
    for (int step = 0; step < STEPS; step++) {
        if (!strcmp(mode, "punctual") || (!strcmp(mode, "late") && rank == 1)) usleep(800000);
        snprintf(name, sizeof name, "step%d", step);
        hid_t dataset = H5Dcreate2(file, name, H5T_NATIVE_DOUBLE, space, H5P_DEFAULT, dcpl, H5P_DEFAULT);
        if (H5Dwrite(dataset, H5T_NATIVE_DOUBLE, memory, space, dxpl, values) < 0) return 1;
        H5Dclose(dataset);
    }
    H5Fclose(file);
    return MPI_Finalize();
}
