/* What the C test programs share. It compiles with HDF5 1.8 to 2. */
#define _GNU_SOURCE
#include <hdf5.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT H5P_DEFAULT
#define DIMS(...) ((hsize_t[]){__VA_ARGS__})
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(9)))
#define OK(call) CHECK((call) >= 0)
#define SINCE(major, minor) (H5_VERS_MAJOR * 100 + H5_VERS_MINOR >= (major) * 100 + (minor))

/* A program of several scenarios runs the one that its first argument names. */
#define SCENARIO(name) if (!strcmp(argv[1], #name)) return name(), 0

/* No value is 0, and no two are equal. */
static inline double *ramp(size_t count, double first) {
    double *values = malloc(count * sizeof *values);
    for (size_t n = 0; n < count; n++) values[n] = first + n;
    return values;
}

static inline hid_t new_file(const char *name) {
    hid_t file = H5Fcreate(name, H5F_ACC_TRUNC, DEFAULT, DEFAULT);
    OK(file);
    return file;
}

static inline hid_t new_dataset(hid_t at, const char *name, hid_t type, int rank, const hsize_t *shape, const hsize_t *chunk) {
    hid_t space = H5Screate_simple(rank, shape, NULL), dcpl = H5Pcreate(H5P_DATASET_CREATE);
    if (chunk) H5Pset_chunk(dcpl, rank, chunk);
    hid_t dataset = name ? H5Dcreate2(at, name, type, space, DEFAULT, dcpl, DEFAULT) : H5Dcreate_anon(at, type, space, dcpl, DEFAULT);
    OK(dataset);
    H5Sclose(space);
    H5Pclose(dcpl);
    return dataset;
}

static inline hid_t new_cube(hid_t at, const char *name) { return new_dataset(at, name, H5T_NATIVE_DOUBLE, 3, DIMS(2, 3, 4), NULL); }

static inline void fill_cube(hid_t dataset, double first) {
    double *values = ramp(24, first);
    OK(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, DEFAULT, values));
    free(values);
}

static inline void write_cube(hid_t at, const char *name, double first) {
    hid_t dataset = new_cube(at, name);
    fill_cube(dataset, first);
    OK(H5Dclose(dataset));
}

/* A file with one dataset, both of this name. */
static inline void write_file(const char *name, double first) {
    char path[99];
    snprintf(path, sizeof path, "%s.h5", name);
    hid_t file = new_file(path);
    write_cube(file, name, first);
    OK(H5Fclose(file));
}
