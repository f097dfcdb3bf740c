/* One process that uses HDF5 well or badly, as its first argument says. The second is a count. */
#include <hdf5.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ROW 128
static double values[1 << 18];

static hid_t create(hid_t at, const char *name, hid_t type, hsize_t rows, hsize_t columns, const hsize_t *chunk) {
    hid_t space = H5Screate_simple(2, (hsize_t[]){rows, columns}, NULL), dcpl = H5Pcreate(H5P_DATASET_CREATE);
    if (chunk) H5Pset_chunk(dcpl, 2, chunk);
    hid_t dataset = H5Dcreate2(at, name, type, space, H5P_DEFAULT, dcpl, H5P_DEFAULT);
    H5Pclose(dcpl);
    H5Sclose(space);
    return dataset;
}

/* Writes `count` slabs of `thick` rows each, going round after `rows`. */
static void write_slabs(hid_t dataset, long count, hsize_t thick, hsize_t rows, hsize_t columns) {
    hsize_t shape[] = {thick, columns};
    hid_t memory = H5Screate_simple(2, shape, NULL), file = H5Dget_space(dataset);
    for (long n = 0; n < count; n++) {
        H5Sselect_hyperslab(file, H5S_SELECT_SET, (hsize_t[]){n * thick % rows, 0}, NULL, shape, NULL);
        if (H5Dwrite(dataset, H5T_NATIVE_DOUBLE, memory, file, H5P_DEFAULT, values) < 0) exit(1);
    }
    H5Sclose(memory);
    H5Sclose(file);
    H5Dclose(dataset);
}

static void *read_all(void *dataset) {
    static double read[4 * ROW];
    H5Dread(*(hid_t *)dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, read);
    return NULL;
}

/* One call of each family, each kind of selection, a failure and a second thread. */
static void tour(hid_t file) {
    hid_t group = H5Gcreate2(file, "g", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    hid_t dataset = create(group, "d", H5T_NATIVE_DOUBLE, 4, ROW, NULL), space = H5Dget_space(dataset);
    H5Dwrite(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values);
    H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){0, 0}, NULL, (hsize_t[]){2, 8}, NULL);
    H5Dwrite(dataset, H5T_NATIVE_DOUBLE, space, space, H5P_DEFAULT, values);
    H5Sselect_hyperslab(space, H5S_SELECT_OR, (hsize_t[]){3, 9}, NULL, (hsize_t[]){1, 3}, NULL);
    H5Dwrite(dataset, H5T_NATIVE_DOUBLE, space, space, H5P_DEFAULT, values);
    H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){0, 0}, (hsize_t[]){1, 2}, (hsize_t[]){4, 64}, NULL);
    H5Dwrite(dataset, H5T_NATIVE_DOUBLE, space, space, H5P_DEFAULT, values);
    H5Sselect_elements(space, H5S_SELECT_SET, 2, (hsize_t[]){3, 5, 0, 1});
    H5Dwrite(dataset, H5T_NATIVE_DOUBLE, space, space, H5P_DEFAULT, values);
    H5Sselect_none(space);
    H5Dwrite(dataset, H5T_NATIVE_DOUBLE, space, space, H5P_DEFAULT, values);
    H5Sclose(space);

    space = H5Screate_simple(1, (hsize_t[]){3}, NULL);
    hid_t attribute = H5Acreate2(dataset, "a", H5T_NATIVE_DOUBLE, space, H5P_DEFAULT, H5P_DEFAULT);
    H5Awrite(attribute, H5T_NATIVE_DOUBLE, values);
    H5Aread(attribute, H5T_NATIVE_DOUBLE, values);
    H5Aclose(attribute);
    H5Sclose(space);

    pthread_t thread;
    pthread_create(&thread, NULL, read_all, &dataset);
    pthread_join(thread, NULL);
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    H5Dopen2(group, "missing", H5P_DEFAULT);
    H5Dclose(dataset);
    H5Gclose(group);
}

/* Creates and reopens attributes of 0 to 3 cells, and writes and reads each in two types. */
static void attributes(hid_t file) {
    for (hsize_t cells = 0; cells < 4; cells++) {
        char name[] = {'a' + cells, 0};
        hid_t space = cells > 1 ? H5Screate_simple(1, &cells, NULL) : H5Screate(cells ? H5S_SCALAR : H5S_NULL);
        hid_t attribute = H5Acreate2(file, name, H5T_NATIVE_DOUBLE, space, H5P_DEFAULT, H5P_DEFAULT);
        H5Sset_extent_simple(space, 1, (hsize_t[]){99}, NULL);
        H5Awrite(attribute, H5T_NATIVE_DOUBLE, values);
        H5Aclose(attribute);
        attribute = H5Aopen(file, name, H5P_DEFAULT);
        H5Aread(attribute, H5T_NATIVE_SHORT, values);
        H5Aread(attribute, H5T_NATIVE_FLOAT, values);
        H5Aclose(attribute);
        H5Sclose(space);
    }
}

/* Writes a dataset in each of HDF5's own types of every class. */
static void predefined(hid_t file) {
    hid_t types[] = {H5T_NATIVE_LDOUBLE, H5T_NATIVE_B16, H5T_NATIVE_OPAQUE, H5T_C_S1, H5T_FORTRAN_S1, H5T_STD_REF_OBJ, H5T_VAX_F32, H5T_STD_I64BE};
    static char zeros[99];
    for (size_t n = 0; n < sizeof types / sizeof *types; n++) {
        hid_t dataset = create(file, (char[]){'a' + n, 0}, types[n], 1, 3, NULL);
        if (H5Dwrite(dataset, types[n], H5S_ALL, H5S_ALL, H5P_DEFAULT, zeros) < 0) exit(1);
        H5Dclose(dataset);
    }
}

/* Reads all of a dataset that another process lengthens, after each way to refresh it. */
static void follow(void) {
#if H5_VERSION_GE(1, 10, 0)
    hid_t file = H5Fopen("live.h5", H5F_ACC_RDONLY | H5F_ACC_SWMR_READ, H5P_DEFAULT), dataset = H5Dopen2(file, "x", H5P_DEFAULT);
    for (int n = 0; getchar() == '\n'; n++) {
        (n % 2 ? H5Orefresh : H5Drefresh)(dataset);
        read_all(&dataset);
        puts("read");
        fflush(stdout);
    }
#endif
}

/* HDF5 counts two cells here, but gives a pattern of one. */
static void overlapping(hid_t file) {
    hid_t dataset = create(file, "x", H5T_NATIVE_DOUBLE, 1, 8, NULL), space = H5Dget_space(dataset);
    hsize_t start[] = {0, 0}, stride[] = {1, 2};
    H5Sselect_hyperslab(space, H5S_SELECT_SET, start, stride, (hsize_t[]){1, 1}, NULL);
    H5Sselect_hyperslab(space, H5S_SELECT_OR, start, stride, (hsize_t[]){1, 2}, NULL);
    H5Dwrite(dataset, H5T_NATIVE_DOUBLE, space, space, H5P_DEFAULT, values);
}

int main(int argc, char **argv) {
    const char *mode = argv[1];
    long count = argc > 2 ? atol(argv[2]) : 0;
    char name[32];
    for (size_t n = 0; n < sizeof values / sizeof *values; n++) values[n] = rand() / (double)RAND_MAX;
    hid_t file = H5Fcreate("out.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);

    if (!strcmp(mode, "tour")) tour(file);
    if (!strcmp(mode, "attributes")) attributes(file);
    if (!strcmp(mode, "predefined")) predefined(file);
    if (!strcmp(mode, "follow")) follow();
    if (!strcmp(mode, "overlapping")) overlapping(file);
    if (!strcmp(mode, "rows")) write_slabs(create(file, "x", H5T_NATIVE_DOUBLE, 32, ROW, NULL), count, 1, 32, ROW);
    if (!strcmp(mode, "slabs")) write_slabs(create(file, "x", H5T_NATIVE_DOUBLE, 128, ROW, NULL), count, 64, 128, ROW);
    if (!strcmp(mode, "narrowed")) write_slabs(create(file, "x", H5T_NATIVE_FLOAT, 128, ROW, NULL), count, 64, 128, ROW);
    if (!strcmp(mode, "chunks")) {
        hid_t dataset = create(file, "x", H5T_NATIVE_DOUBLE, 960, 512, (hsize_t[]){32, 128});
        write_slabs(dataset, 960 / count, count, 960, 512);
    }
    for (long n = 0; n < count && !strcmp(mode, "datasets"); n++) {
        snprintf(name, sizeof name, "d%ld", n);
        write_slabs(create(file, name, H5T_NATIVE_DOUBLE, 1, ROW, NULL), 1, 1, 1, ROW);
    }
    for (long n = 0; n < count && (!strcmp(mode, "reopened") || !strcmp(mode, "flushed")); n++) {
        snprintf(name, sizeof name, "step%ld", n);
        write_slabs(create(file, name, H5T_NATIVE_DOUBLE, 64, ROW, NULL), 1, 64, 64, ROW);
        if (!strcmp(mode, "flushed")) {
            H5Fflush(file, H5F_SCOPE_LOCAL);
        } else {
            H5Fclose(file);
            file = H5Fopen("out.h5", H5F_ACC_RDWR, H5P_DEFAULT);
        }
    }
    /* For each line of input, writes `count` rows and says so. */
    for (long n = 0; !strcmp(mode, "prompted") && fgets(name, sizeof name, stdin); n++) {
        snprintf(name, sizeof name, "step%ld", n);
        write_slabs(create(file, name, H5T_NATIVE_DOUBLE, 32, ROW, NULL), count, 1, 32, ROW);
        printf("%d\n", getpid());
        fflush(stdout);
    }
    return H5Fclose(file) < 0;
}
