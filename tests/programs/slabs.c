/* `slabs ROWS`: for each line on stdin, all ranks append a step to `u`. Each has ROWS x 64 x 64 cells of it, and no
 * two cells of the file are equal. The time is half the step. Each finished step is printed. */
#include "common.h"

int main(int argc, char **argv) {
    int rank, ranks, goes_on;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    hsize_t rows = atol(argv[1]), slab[] = {1, rows, 64, 64}, cells = rows * 64 * 64;
    hid_t fapl = H5Pcreate(H5P_FILE_ACCESS), dcpl = H5Pcreate(H5P_DATASET_CREATE), memory = H5Screate_simple(4, slab, NULL);
    H5Pset_fapl_mpio(fapl, MPI_COMM_WORLD, MPI_INFO_NULL);
    H5Pset_chunk(dcpl, 4, slab);
    hid_t file = H5Fcreate("slabs.h5", H5F_ACC_TRUNC, DEFAULT, fapl);
    hid_t space = H5Screate_simple(4, DIMS(0, ranks * rows, 64, 64), DIMS(H5S_UNLIMITED, ranks * rows, 64, 64));
    hid_t u = H5Dcreate2(file, "u", H5T_NATIVE_DOUBLE, space, DEFAULT, dcpl, DEFAULT);
    hid_t time = new_dataset(file, "time", H5T_NATIVE_DOUBLE, 1, DIMS(100), NULL);
    double *times = ramp(100, 0);
    for (int step = 0; step < 100; step++) times[step] /= 2;
    if (rank == 0) OK(H5Dwrite(time, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, DEFAULT, times));
    for (hsize_t step = 0;; step++) {
        goes_on = rank == 0 && getchar() == '\n';
        /* A plain broadcast would spin on a core for as long as the test takes. */
        MPI_Request request;
        MPI_Ibcast(&goes_on, 1, MPI_INT, 0, MPI_COMM_WORLD, &request);
        for (int is_done = 0; !is_done; usleep(2000)) MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
        if (!goes_on) break;
        OK(H5Dset_extent(u, DIMS(step + 1, ranks * rows, 64, 64)));
        hid_t in_file = H5Dget_space(u);
        H5Sselect_hyperslab(in_file, H5S_SELECT_SET, DIMS(step, rank * rows, 0, 0), NULL, slab, NULL);
        double *values = ramp(cells, 1 + (step * ranks + rank) * cells);
        OK(H5Dwrite(u, H5T_NATIVE_DOUBLE, memory, in_file, DEFAULT, values));
        free(values);
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0) printf("%d\n", (int)step), fflush(stdout);
    }
    H5Dclose(u);
    H5Dclose(time);
    OK(H5Fclose(file));
    return MPI_Finalize();
}
