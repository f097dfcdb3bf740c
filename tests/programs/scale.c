/* `scale SCENARIO`: runs far beyond the usual sizes. Each prints what it has resident, in KiB, at two moments. */
#include "common.h"
#include <sys/mman.h>
#include <sys/wait.h>

/* Its own memory, and what it shares with the hub. The pages of libraries belong to the page cache. */
static void resident(void) {
    char line[99];
    long total = 0, kib;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (sscanf(line, "RssAnon: %ld", &kib) || sscanf(line, "RssShmem: %ld", &kib)) total += kib;
    fclose(status);
    printf("%ld\n", total);
    fflush(stdout);
}

/* A thousand frames of a thousand rows. Each write has its own handles, which the tables must let go of. */
static void million_writes(void) {
    hid_t file = new_file("out.h5"), memory = H5Screate_simple(1, DIMS(16), NULL);
    new_dataset(file, "u", H5T_NATIVE_DOUBLE, 2, DIMS(1000, 16), NULL);
    double *values = ramp(16, 0);
    for (int n = 0; n < 1000000; n++) {
        if (n == 100000) resident(), getchar();
        hid_t dataset = H5Dopen2(file, "u", DEFAULT), in_file = H5Dget_space(dataset);
        H5Sselect_hyperslab(in_file, H5S_SELECT_SET, DIMS(n % 1000, 0), NULL, DIMS(1, 16), NULL);
        values[0] = 100 + n;
        OK(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, memory, in_file, DEFAULT, values));
        H5Sclose(in_file);
        H5Dclose(dataset);
    }
    resident(), getchar();
}

static void open_datasets(void) {
    static hid_t datasets[100000];
    hid_t file = new_file("out.h5");
    resident();
    for (int n = 0; n < 100000; n++) {
        char name[20];
        sprintf(name, "patch%d", n);
        datasets[n] = new_cube(file, name);
    }
    for (int n = 0; n < 100000; n++) fill_cube(datasets[n], n);
    resident();
}

/* Each writer has its own file, and all are connected before the second of their twenty steps of 256 KiB. */
static void many_writers(void) {
    int arrived[2], released[2];
    CHECK(!pipe(arrived) && !pipe(released));
    for (int writer = 0; writer < 64; writer++) {
        if (fork()) continue;
        char name[20];
        close(released[1]);
        sprintf(name, "rank%d.h5", writer);
        hid_t dataset = new_dataset(new_file(name), "u", H5T_NATIVE_DOUBLE, 3, DIMS(32, 32, 32), NULL);
        for (int step = 0; step < 20; step++) {
            OK(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, DEFAULT, ramp(1 << 15, 100 * writer + step)));
            if (!step) CHECK(write(arrived[1], "", 1) == 1 && !read(released[0], name, 1));
        }
        exit(0);
    }
    for (char n = 0, byte; n < 64; n++) CHECK(read(arrived[0], &byte, 1) == 1);
    close(released[1]);
    for (int status; wait(&status) > 0;) CHECK(!status);
}

/* 5 GiB of zeros, which take no memory, between a -1 and a 2. The values go to a file that keeps nothing. */
static void huge_write(void) {
    hsize_t *shape = DIMS(640, 1024, 1024), cells = 640 << 20;
    double *values = mmap(NULL, 8 * cells, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    madvise(values, 8 * cells, MADV_NOHUGEPAGE);
    values[0] = -1, values[cells - 1] = 2;
    hid_t dcpl = H5Pcreate(H5P_DATASET_CREATE);
    for (int gib = 0; gib < 5; gib++) H5Pset_external(dcpl, "/dev/null", 0, 1 << 30);
    hid_t dataset = H5Dcreate2(new_file("out.h5"), "u", H5T_NATIVE_DOUBLE, H5Screate_simple(3, shape, NULL), DEFAULT, dcpl, DEFAULT);
    resident();
    OK(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, DEFAULT, values));
    resident();
}

/* Frames of 16 MiB, faster than a hub takes them. */
static void flood(void) {
    double *values = ramp(1 << 21, 0);
    hid_t dataset = new_dataset(new_file("out.h5"), "u", H5T_NATIVE_DOUBLE, 3, DIMS(128, 128, 128), NULL);
    resident();
    for (int step = 0; step < 50; step++) OK(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, DEFAULT, values));
    resident();
}

int main(int argc, char **argv) {
    SCENARIO(million_writes);
    SCENARIO(open_datasets);
    SCENARIO(many_writers);
    SCENARIO(huge_write);
    SCENARIO(flood);
    return 2;
}
