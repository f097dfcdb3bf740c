/* `workloads NAME SCALE`: does one workload in the working folder, and prints its seconds and the bytes that it wrote.
 * Those that read need the file that the writer of their family leaves. */
#include "timing.h"

enum { SIDE = 4096, SLICE = 8192 };
static int scale;
static double *values, written;
static const hsize_t WHOLE[] = {SIDE, SIDE}, CHUNK[] = {64, SIDE};

static void put(hid_t dataset, hid_t type, hid_t memory, hid_t in_file, double bytes) {
    /* Equal values in the same step would be no new frame. */
    values[0]++;
    OK(H5Dwrite(dataset, type, memory, in_file, DEFAULT, values));
    written += bytes;
}

static void write_whole(const char *name, const hsize_t *shape, const hsize_t *chunk, int deflate) {
    hid_t file = new_file(name), dcpl = H5Pcreate(H5P_DATASET_CREATE);
    if (chunk) H5Pset_chunk(dcpl, 2, chunk);
    if (deflate) H5Pset_deflate(dcpl, deflate);
    hid_t dataset = H5Dcreate2(file, "x", H5T_NATIVE_DOUBLE, H5Screate_simple(2, shape, NULL), DEFAULT, dcpl, DEFAULT);
    put(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, 8.0 * shape[0] * shape[1]);
    H5Dclose(dataset);
    H5Fclose(file);
}

static hid_t open_x(const char *name) {
    hid_t file = H5Fopen(name, H5F_ACC_RDONLY, DEFAULT), dataset = H5Dopen2(file, "x", DEFAULT);
    OK(dataset);
    H5Fclose(file);
    return dataset;
}

static void read_whole(const char *name, int is_kept) {
    double *into = is_kept ? values : malloc(8 * SIDE * SIDE);
    hid_t dataset = open_x(name);
    OK(H5Dread(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, DEFAULT, into));
    H5Dclose(dataset);
    if (!is_kept) free(into);
}

/* `count` slices of `rows` rows, in order or at random among the first `span` rows. */
static void read_slices(const char *name, int count, hsize_t rows, int span, int reopens) {
    hid_t dataset = open_x(name), memory = H5Screate_simple(2, DIMS(rows, SIDE), NULL);
    for (int n = 0; n < count; n++) {
        if (reopens) H5Dclose(dataset), dataset = open_x(name);
        hid_t in_file = H5Dget_space(dataset);
        H5Sselect_hyperslab(in_file, H5S_SELECT_SET, DIMS(span ? random() % (span - rows) : n * rows, 0), NULL, DIMS(rows, SIDE), NULL);
        OK(H5Dread(dataset, H5T_NATIVE_DOUBLE, memory, in_file, DEFAULT, values + n * rows % SIDE * SIDE));
        H5Sclose(in_file);
    }
    H5Dclose(dataset);
}

static void contiguous_write(void) { write_whole("contiguous.h5", WHOLE, NULL, 0); }
static void contiguous_read(void) { read_whole("contiguous.h5", 0); }
static void contiguous_kept(void) { read_whole("contiguous.h5", 1); }
static void contiguous_slices(void) { read_slices("contiguous.h5", SIDE / 4, 4, 0, 0); }
static void chunked_write(void) { write_whole("chunked.h5", WHOLE, CHUNK, 0); }
static void chunked_read(void) { read_whole("chunked.h5", 0); }
static void chunked_kept(void) { read_whole("chunked.h5", 1); }
static void chunked_slices(void) { read_slices("chunked.h5", 1000, 2, SIDE, 0); }
static void chunked_reopened(void) { read_slices("chunked.h5", 1000, 2, SIDE, 1); }
static void deflate_write(void) { write_whole("deflate.h5", DIMS(SIDE / 2, SIDE), CHUNK, 6); }
static void deflate_read(void) { read_whole("deflate.h5", 0); }
static void deflate_slices(void) { read_slices("deflate.h5", 30, 2, SIDE / 2, 0); }

static void contiguous_mapped(void) {
    hid_t dataset = open_x("contiguous.h5");
    size_t offset = H5Dget_offset(dataset), size = offset + 8 * SIDE * SIDE;
    char *mapped = mmap(NULL, size, PROT_READ, MAP_SHARED, open("contiguous.h5", O_RDONLY), 0);
    CHECK(sum((double *)(mapped + offset), SIDE * SIDE) > 0);
    munmap(mapped, size);
    H5Dclose(dataset);
}

static void datasets(int writes) {
    hid_t file = writes ? new_file("datasets.h5") : H5Fopen("datasets.h5", H5F_ACC_RDONLY, DEFAULT), space = H5Screate_simple(1, DIMS(128), NULL);
    for (int n = 0; n < 2000 * scale; n++) {
        char name[20];
        sprintf(name, "d%d", n);
        hid_t dataset = writes ? H5Dcreate2(file, name, H5T_NATIVE_DOUBLE, space, DEFAULT, DEFAULT, DEFAULT) : H5Dopen2(file, name, DEFAULT);
        if (writes) put(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, 1024);
        else OK(H5Dread(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, DEFAULT, values));
        H5Dclose(dataset);
    }
    H5Fclose(file);
}

static void datasets_write(void) { datasets(1); }
static void datasets_read(void) { datasets(0); }

static void attributes(void) {
    hid_t file = new_file("out.h5"), scalar = H5Screate(H5S_SCALAR);
    for (int n = 0; n < 1000; n++) {
        char name[20];
        sprintf(name, "a%d", n);
        hid_t attribute = H5Acreate2(file, name, H5T_NATIVE_DOUBLE, scalar, DEFAULT, DEFAULT);
        OK(H5Awrite(attribute, H5T_NATIVE_DOUBLE, values));
        H5Aclose(attribute);
    }
    H5Fclose(file);
}

/* Appends 16 x 4096 float32 along an axis of `rank`. */
static void append(int rank, int axis, hsize_t *piece) {
    hsize_t extent[3], most[3], start[3] = {0};
    for (int a = 0; a < rank; a++) extent[a] = a == axis ? 0 : piece[a], most[a] = a == axis ? H5S_UNLIMITED : piece[a];
    hid_t file = new_file("out.h5"), dcpl = H5Pcreate(H5P_DATASET_CREATE), memory = H5Screate_simple(rank, piece, NULL);
    H5Pset_chunk(dcpl, rank, piece);
    hid_t dataset = H5Dcreate2(file, "x", H5T_NATIVE_FLOAT, H5Screate_simple(rank, extent, most), DEFAULT, dcpl, DEFAULT);
    for (int n = 0; n < 64 * scale; n++) {
        start[axis] = extent[axis], extent[axis] += piece[axis];
        H5Dset_extent(dataset, extent);
        hid_t in_file = H5Dget_space(dataset);
        H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start, NULL, piece, NULL);
        put(dataset, H5T_NATIVE_FLOAT, memory, in_file, 4 * 16 * 4096);
        H5Sclose(in_file);
    }
    H5Dclose(dataset);
    H5Fclose(file);
}

static void appends(void) { append(2, 0, DIMS(16, 4096)); }
static void last_axis(void) { append(3, 2, DIMS(16, 4096, 1)); }

static void selecting(int count, int are_points) {
    hid_t file = new_file("out.h5"), dataset = new_dataset(file, "x", H5T_NATIVE_DOUBLE, 2, DIMS(1000, 128), NULL);
    hid_t in_file = H5Dget_space(dataset), memory = H5Screate_simple(1, DIMS(128), NULL);
    hsize_t points[256];
    for (int n = 0; n < count * scale; n++) {
        for (int p = 0; are_points && p < 128; p++) points[2 * p] = n % 1000, points[2 * p + 1] = p * 37 % 128;
        if (are_points) H5Sselect_elements(in_file, H5S_SELECT_SET, 128, points);
        else H5Sselect_hyperslab(in_file, H5S_SELECT_SET, DIMS(n % 1000, 0), NULL, DIMS(1, 128), NULL);
        put(dataset, H5T_NATIVE_DOUBLE, memory, in_file, 1024);
    }
    H5Dclose(dataset);
    H5Fclose(file);
}

static void hyperslabs(void) { selecting(200000, 0); }
static void points(void) { selecting(5000, 1); }

static void ghost_cells(void) {
    hid_t file = new_file("out.h5"), memory = H5Screate_simple(3, DIMS(132, 132, 132), NULL);
    hid_t dataset = new_dataset(file, "x", H5T_NATIVE_DOUBLE, 3, DIMS(128, 128, 128), NULL);
    H5Sselect_hyperslab(memory, H5S_SELECT_SET, DIMS(2, 2, 2), NULL, DIMS(128, 128, 128), NULL);
    for (int n = 0; n < 4 * scale; n++) put(dataset, H5T_NATIVE_DOUBLE, memory, H5S_ALL, 8 << 21);
    H5Dclose(dataset);
    H5Fclose(file);
}

static void (*find(const char *name))(void) {
#define WORKLOAD(each) if (!strcmp(name, #each)) return each;
    WORKLOAD(contiguous_write) WORKLOAD(contiguous_read) WORKLOAD(contiguous_mapped) WORKLOAD(contiguous_kept) WORKLOAD(contiguous_slices)
    WORKLOAD(chunked_write) WORKLOAD(chunked_read) WORKLOAD(chunked_kept) WORKLOAD(chunked_slices) WORKLOAD(chunked_reopened)
    WORKLOAD(deflate_write) WORKLOAD(deflate_read) WORKLOAD(deflate_slices) WORKLOAD(datasets_write) WORKLOAD(datasets_read)
    WORKLOAD(attributes) WORKLOAD(appends) WORKLOAD(last_axis) WORKLOAD(hyperslabs) WORKLOAD(points) WORKLOAD(ghost_cells)
    return NULL;
}

int main(int argc, char **argv) {
    if (argc < 3) return H5Fis_hdf5(argv[0]);
    void (*workload)(void) = find(argv[1]);
    scale = atoi(argv[2]);
    values = malloc(8 * SIDE * SIDE);
    for (size_t n = 0; n < SIDE * SIDE; n++) values[n] = n / 16 % 1000 + 1;
    /* The best of a few runs in one process: the first pays for HDF5's own start. */
    double best = 1e9, began = now();
    for (int n = 0; n < 4 || now() - began < 0.15; n++) {
        char output[30];
        sprintf(output, "%.*s.h5", (int)strcspn(argv[1], "_"), argv[1]);
        unlink(strstr(argv[1], "_write") ? output : "out.h5");
        srandom(1);
        double start = now();
        workload();
        best = fmin(best, now() - start);
        if (now() - began > 0.5) break;
    }
    printf("%.9f %.0f\n", best, written);
    return 0;
}
