/* A beam of sound, focused by a ball in which it travels slowly. It knows nothing of h5shim.
 *
 *     cc -O2 wave.c $(pkg-config --cflags --libs hdf5) -lhdf5_hl -lm -o wave
 *     ./wave [FRAMES [PAUSE]]       writes wave.h5, and rests PAUSE seconds after each frame
 */
#include <hdf5.h>
#include <hdf5_hl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { NZ = 60, NY = 72, NX = 104, SPONGE = 10, STEPS_PER_FRAME = 5 };
static const double DX = 0.01, AIR = 343, DT = 0.5 * 0.01 / 343, FREQUENCY = 2600;

typedef float Grid[NZ][NY][NX];
static Grid speed, damping, pressures[2];

#define EACH_CELL(margin)                              \
    for (int z = margin; z < NZ - margin; z++)         \
        for (int y = margin; y < NY - margin; y++)     \
            for (int x = margin; x < NX - margin; x++)

static double depth_in_sponge(int i, int n) { return fmax(0, SPONGE - fmin(i, n - 1 - i)) / SPONGE; }

static void set_up(void) {
    EACH_CELL(0) {
        double from_ball = hypot(hypot(x - 42, y - 38), z - 30) / 19;
        speed[z][y][x] = AIR / sqrt(2 - fmin(1, from_ball * from_ball));
        damping[z][y][x] = 0.3 * pow(fmax(fmax(depth_in_sponge(x, NX), depth_in_sponge(y, NY)), depth_in_sponge(z, NZ)), 2);
    }
}

/* One leapfrog step: `p` is the present, and the past in `next` becomes the future. */
static void advance(Grid p, Grid next, double t) {
    EACH_CELL(1) {
        float around = p[z - 1][y][x] + p[z + 1][y][x] + p[z][y - 1][x] + p[z][y + 1][x] + p[z][y][x - 1] + p[z][y][x + 1];
        float courant = speed[z][y][x] * (float)(DT / DX), loss = damping[z][y][x];
        next[z][y][x] = (2 * p[z][y][x] - (1 - loss) * next[z][y][x] + courant * courant * (around - 6 * p[z][y][x])) / (1 + loss);
    }
    double drive = 0.3 * sin(2 * M_PI * FREQUENCY * t) * fmin(1, t * FREQUENCY);
    for (int z = 1; z < NZ - 1; z++)
        for (int y = 1; y < NY - 1; y++) next[z][y][SPONGE + 2] += drive * exp(-pow(hypot(y - 35, z - 30) / 21, 6));
}

/* A dataset with units. One whose first length is 0 grows along that axis. */
static hid_t create(hid_t file, const char *name, const char *units, hid_t type, int rank, const hsize_t *shape) {
    hsize_t most[4], chunk[4];
    for (int axis = 0; axis < rank; axis++) {
        most[axis] = shape[axis] ? shape[axis] : H5S_UNLIMITED;
        chunk[axis] = shape[axis] ? shape[axis] : 1;
    }
    hid_t space = H5Screate_simple(rank, shape, most), properties = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_chunk(properties, rank, chunk);
    hid_t dataset = H5Dcreate2(file, name, type, space, H5P_DEFAULT, properties, H5P_DEFAULT);
    H5LTset_attribute_string(file, name, "units", units);
    H5Pclose(properties);
    H5Sclose(space);
    return dataset;
}

static void append(hid_t dataset, hid_t type, int rank, hsize_t frame, const void *values) {
    hsize_t extent[] = {frame + 1, NZ, NY, NX}, start[] = {frame, 0, 0, 0}, count[] = {1, NZ, NY, NX};
    H5Dset_extent(dataset, extent);
    hid_t in_file = H5Dget_space(dataset), in_memory = H5Screate_simple(rank, count, NULL);
    H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start, NULL, count, NULL);
    if (H5Dwrite(dataset, type, in_memory, in_file, H5P_DEFAULT, values) < 0) exit(1);
    H5Sclose(in_memory);
    H5Sclose(in_file);
}

int main(int argc, char **argv) {
    int frames = argc > 1 ? atoi(argv[1]) : 80;
    double pause = argc > 2 ? atof(argv[2]) : 0;
    hid_t file = H5Fcreate("wave.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    if (file < 0) return 1;

    const hsize_t shape[] = {0, NZ, NY, NX};
    hid_t time = create(file, "time", "s", H5T_NATIVE_DOUBLE, 1, shape);
    hid_t pressure = create(file, "pressure", "Pa", H5T_NATIVE_FLOAT, 4, shape);
    hid_t medium = create(file, "speed", "m/s", H5T_NATIVE_FLOAT, 3, shape + 1);
    H5DSset_scale(time, "time");
    H5DSattach_scale(pressure, time, 0);
    for (int axis = 0; axis < 3; axis++) {
        const char *name = (const char *[]){"z", "y", "x"}[axis];
        double positions[NX];
        for (int i = 0; i < NX; i++) positions[i] = i * DX;
        hid_t scale = create(file, name, "m", H5T_NATIVE_DOUBLE, 1, shape + 1 + axis);
        H5Dwrite(scale, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, positions);
        H5DSset_scale(scale, name);
        H5DSattach_scale(pressure, scale, axis + 1);
        H5DSattach_scale(medium, scale, axis);
        H5Dclose(scale);
    }
    set_up();
    H5Dwrite(medium, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, speed);

    for (int frame = 0, step = 0; frame < frames; frame++) {
        for (int n = 0; n < STEPS_PER_FRAME; n++, step++) advance(pressures[step % 2], pressures[1 - step % 2], step * DT);
        double t = step * DT;
        append(time, H5T_NATIVE_DOUBLE, 1, frame, &t);
        append(pressure, H5T_NATIVE_FLOAT, 4, frame, pressures[step % 2]);
        usleep(pause * 1e6);
    }
    H5Dclose(time);
    H5Dclose(pressure);
    H5Dclose(medium);
    printf("wrote %d frames to wave.h5\n", frames);
    return H5Fclose(file) < 0;
}
