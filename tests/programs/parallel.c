/* All ranks write three steps of one file with ghost cells: `u` collectively, `v` independently, and `w` without rank 0. */
#include "common.h"

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    hid_t fapl = H5Pcreate(H5P_FILE_ACCESS), collective = H5Pcreate(H5P_DATASET_XFER), dcpl = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_fapl_mpio(fapl, MPI_COMM_WORLD, MPI_INFO_NULL);
    H5Pset_dxpl_mpio(collective, H5FD_MPIO_COLLECTIVE);
    H5Pset_chunk(dcpl, 4, DIMS(1, 2, 3, 4));
    hid_t file = H5Fcreate("parallel.h5", H5F_ACC_TRUNC, DEFAULT, fapl), scalar = H5Screate(H5S_SCALAR), datasets[3];
    for (int d = 0; d < 3; d++) {
        hsize_t rows = 2 * (ranks - (d == 2));
        hid_t space = H5Screate_simple(4, DIMS(0, rows, 3, 4), DIMS(H5S_UNLIMITED, rows, 3, 4));
        datasets[d] = H5Dcreate2(file, (char[]){'u' + d, 0}, H5T_NATIVE_DOUBLE, space, DEFAULT, dcpl, DEFAULT);
        hid_t attribute = H5Acreate2(datasets[d], "_FillValue", H5T_NATIVE_DOUBLE, scalar, DEFAULT, DEFAULT);
        H5Awrite(attribute, H5T_NATIVE_DOUBLE, &(double){-1});
        H5Aclose(attribute);
    }
    for (int step = 0; step < 3; step++)
        for (int d = 0; d < 3; d++) {
            OK(H5Dset_extent(datasets[d], DIMS(step + 1, 2 * (ranks - (d == 2)), 3, 4)));
            hid_t in_file = H5Dget_space(datasets[d]), memory = H5Screate_simple(3, DIMS(4, 5, 6), NULL);
            if (d == 2 && rank == 0) {
                H5Sselect_none(in_file);
                H5Sselect_none(memory);
            } else {
                H5Sselect_hyperslab(in_file, H5S_SELECT_SET, DIMS(step, 2 * (rank - (d == 2)), 0, 0), NULL, DIMS(1, 2, 3, 4), NULL);
                H5Sselect_hyperslab(memory, H5S_SELECT_SET, DIMS(1, 1, 1), NULL, DIMS(2, 3, 4), NULL);
            }
            OK(H5Dwrite(datasets[d], H5T_NATIVE_DOUBLE, memory, in_file, d == 1 ? DEFAULT : collective, ramp(120, 1000 * step + 200 * rank)));
        }
    /* One rank alone writes through a handle that has no name: asking HDF5 for one would hang. */
    hid_t anonymous = new_cube(file, NULL);
    if (rank == 0) fill_cube(anonymous, 1);
    OK(H5Olink(anonymous, file, "late", DEFAULT, DEFAULT));
    H5Dclose(anonymous);
    for (int d = 0; d < 3; d++) H5Dclose(datasets[d]);
    OK(H5Fclose(file));
    return MPI_Finalize();
}
