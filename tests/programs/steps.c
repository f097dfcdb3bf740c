/* `steps STEPS CELLS MICROSECONDS [FILE]`: appends frames of 4 x 4 x CELLS to `u`, each full of its number from 1.
 * One cell holds the fill value. It prints each number, and ends early when a file called `stop` appears. */
#include "common.h"

int main(int argc, char **argv) {
    hsize_t steps = atol(argv[1]), cells = atol(argv[2]), frame[] = {1, 4, 4, cells};
    hid_t dcpl = H5Pcreate(H5P_DATASET_CREATE), memory = H5Screate_simple(4, frame, NULL);
    H5Pset_chunk(dcpl, 4, frame);
    hid_t file = new_file(argc > 4 ? argv[4] : "steps.h5"), space = H5Screate_simple(4, DIMS(0, 4, 4, cells), DIMS(H5S_UNLIMITED, 4, 4, cells));
    hid_t dataset = H5Dcreate2(file, "u", H5T_NATIVE_DOUBLE, space, DEFAULT, dcpl, DEFAULT);
    hid_t fill = H5Acreate2(dataset, "_FillValue", H5T_NATIVE_DOUBLE, H5Screate(H5S_SCALAR), DEFAULT, DEFAULT);
    H5Awrite(fill, H5T_NATIVE_DOUBLE, &(double){-1});
    H5Aclose(fill);
    double *values = ramp(16 * cells, 1);
    for (hsize_t step = 0; step < steps && access("stop", F_OK); step++) {
        for (size_t n = 0; n < 16 * cells; n++) values[n] = n ? step + 1.0 : -1;
        OK(H5Dset_extent(dataset, DIMS(step + 1, 4, 4, cells)));
        hid_t in_file = H5Dget_space(dataset);
        H5Sselect_hyperslab(in_file, H5S_SELECT_SET, DIMS(step, 0, 0, 0), NULL, frame, NULL);
        OK(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, memory, in_file, DEFAULT, values));
        H5Sclose(in_file);
        printf("%d\n", (int)step + 1);
        fflush(stdout);
        usleep(atoi(argv[3]));
    }
    return 0;
}
