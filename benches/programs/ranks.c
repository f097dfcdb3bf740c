/* `ranks NAME SCALE`: all ranks write steps of one 128^3 field collectively. Prints as workloads.c does. */
#include "timing.h"

int main(int argc, char **argv) {
    int rank, ranks, steps = 8 * atoi(argv[2]);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    hsize_t *own = DIMS(1, 128 / ranks, 128, 128);
    double *values = ramp(own[1] << 14, 1);
    hid_t fapl = H5Pcreate(H5P_FILE_ACCESS), dxpl = H5Pcreate(H5P_DATASET_XFER), memory = H5Screate_simple(4, own, NULL);
    H5Pset_fapl_mpio(fapl, MPI_COMM_WORLD, MPI_INFO_NULL);
    H5Pset_dxpl_mpio(dxpl, H5FD_MPIO_COLLECTIVE);
    hid_t file = H5Fcreate("out.h5", H5F_ACC_TRUNC, DEFAULT, fapl);
    hid_t dataset = new_dataset(file, "x", H5T_NATIVE_DOUBLE, 4, DIMS(steps, 128, 128, 128), NULL), in_file = H5Dget_space(dataset);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = now();
    for (int step = 0; step < steps; step++) {
        H5Sselect_hyperslab(in_file, H5S_SELECT_SET, DIMS(step, rank * own[1], 0, 0), NULL, own, NULL);
        OK(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, memory, in_file, dxpl, values));
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("%.9f %.0f\n", now() - start, steps * 8.0 * (1 << 21));
    H5Dclose(dataset);
    H5Fclose(file);
    return MPI_Finalize();
}
