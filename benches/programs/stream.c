/* `stream WAY BYTES FRAMES PACED`: moves frames to a reader in another process, which touches every byte and then
 * reports the time and the sum. A paced writer waits for that and rests, as a simulation computes between frames.
 * Prints the median stall and the median time from write to visible, and the time for all, in seconds.
 *
 * With the ways `file`, `warm` and `copy` there is no reader. For any way, REPORTS may name the pipe of another reader. */
#include "timing.h"
#include <semaphore.h>
#include <sys/wait.h>

static size_t cells, frames;
static int reports[2] = {-1, -1};

static void report(const double *values) {
    double total = sum(values, cells), said[] = {now(), total};
    CHECK(write(reports[1], said, sizeof said) == sizeof said);
}

struct Way {
    void (*open)(void), (*put)(size_t step, const double *values), (*close)(void), (*read)(void);
};

static void nothing(void) {}

/* The physical limits: one copy into reused memory, and a ring of two such buffers with one wake-up a frame. */
static struct { sem_t full, free; _Alignas(4096) double values[]; } *ring;

static void copy_put(size_t step, const double *values) { memcpy(ring->values, values, 8 * cells); }

static void ring_put(size_t step, const double *values) {
    sem_wait(&ring->free);
    memcpy(ring->values + step % 2 * cells, values, 8 * cells);
    sem_post(&ring->full);
}

static void ring_read(void) {
    for (size_t step = 0; step < frames; step++) sem_wait(&ring->full), report(ring->values + step % 2 * cells), sem_post(&ring->free);
}

#ifdef ADIOS2
#include <adios2_c.h>
static const char *kind;
static adios2_io *io;
static adios2_engine *engine;
static adios2_variable *variable;

static void adios_start(adios2_mode mode) {
    io = adios2_declare_io(adios2_init_serial(), "io");
    adios2_set_engine(io, kind);
    adios2_set_parameters(io, strcmp(kind, "sst") ? "OpenTimeoutSecs=20,BeginStepPollingFrequencySecs=0.00001" : "SpeculativePreloadMode=OFF,QueueLimit=1");
    CHECK(engine = adios2_open(io, "frames", mode));
}

static void adios_open(void) {
    adios_start(adios2_mode_write);
    variable = adios2_define_variable(io, "u", adios2_type_double, 1, &cells, (size_t[]){0}, &cells, adios2_constant_dims_true);
}

static void adios_put(size_t step, const double *values) {
    adios2_begin_step(engine, adios2_step_mode_append, -1, &(adios2_step_status){0});
    adios2_put(engine, variable, values, adios2_mode_deferred);
    adios2_end_step(engine);
}

static void adios_close(void) { adios2_close(engine); }

static void adios_read(void) {
    double *values = ramp(cells, 0);
    usleep(300000);
    adios_start(adios2_mode_read);
    for (size_t step = 0; step < frames; step++) {
        adios2_begin_step(engine, adios2_step_mode_read, -1, &(adios2_step_status){0});
        adios2_get(engine, adios2_inquire_variable(io, "u"), values, adios2_mode_sync);
        report(values);
        adios2_end_step(engine);
    }
    adios2_close(engine);
}
#else
static hid_t file, dataset, memory;
static int is_swmr;

static hid_t selected(size_t step) {
    hid_t space = H5Dget_space(dataset);
    H5Sselect_hyperslab(space, H5S_SELECT_SET, DIMS(step, 0, 0), NULL, DIMS(1, 16, cells / 16), NULL);
    return space;
}

static void file_open(void) {
    hid_t fapl = H5Pcreate(H5P_FILE_ACCESS), dcpl = H5Pcreate(H5P_DATASET_CREATE), dapl = H5Pcreate(H5P_DATASET_ACCESS);
    if (is_swmr) H5Pset_libver_bounds(fapl, H5F_LIBVER_LATEST, H5F_LIBVER_LATEST);
    H5Pset_chunk(dcpl, 3, DIMS(1, 16, cells / 16));
    /* Otherwise HDF5 fills a buffer for each chunk, and copies the frame there first. */
    H5Pset_fill_time(dcpl, H5D_FILL_TIME_NEVER);
    H5Pset_chunk_cache(dapl, 0, 0, 1);
    file = H5Fcreate("frames.h5", H5F_ACC_TRUNC, DEFAULT, fapl);
    hid_t space = H5Screate_simple(3, DIMS(0, 16, cells / 16), DIMS(H5S_UNLIMITED, 16, cells / 16));
    dataset = H5Dcreate2(file, "u", H5T_NATIVE_DOUBLE, space, DEFAULT, dcpl, dapl);
    memory = H5Screate_simple(3, DIMS(1, 16, cells / 16), NULL);
    if (is_swmr) H5Fstart_swmr_write(file), sem_post(&ring->full);
}

/* The file gets its pages first. Their price varies by more than the shim adds. */
static void warm_open(void) {
    file_open();
    int descriptor = open("frames.h5", O_WRONLY);
    for (size_t step = 0; step <= frames; step++) CHECK(pwrite(descriptor, ring->values, 8 * cells, 4096 + step * 8 * cells) > 0);
}

static void file_put(size_t step, const double *values) {
    H5Dset_extent(dataset, DIMS(step + 1, 16, cells / 16));
    hid_t in_file = selected(step);
    OK(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, memory, in_file, DEFAULT, values));
    H5Sclose(in_file);
    if (is_swmr) H5Dflush(dataset);
}

static void swmr_read(void) {
    double *values = ramp(cells, 0);
    hid_t dapl = H5Pcreate(H5P_DATASET_ACCESS);
    H5Pset_chunk_cache(dapl, 0, 0, 1);
    sem_wait(&ring->full);
    dataset = H5Dopen2(H5Fopen("frames.h5", H5F_ACC_RDONLY | H5F_ACC_SWMR_READ, DEFAULT), "u", dapl);
    memory = H5Screate_simple(3, DIMS(1, 16, cells / 16), NULL);
    for (hsize_t step = 0, extent[3] = {0}; step < frames; step++) {
        for (hid_t space; extent[0] <= step; H5Sclose(space)) H5Drefresh(dataset), H5Sget_simple_extent_dims(space = H5Dget_space(dataset), extent, NULL);
        hid_t in_file = selected(step);
        OK(H5Dread(dataset, H5T_NATIVE_DOUBLE, memory, in_file, DEFAULT, values));
        report(values);
        H5Sclose(in_file);
    }
}
#endif

static struct Way choose(const char *name) {
    if (!strcmp(name, "copy")) return (struct Way){nothing, copy_put, nothing, NULL};
    if (!strcmp(name, "ring")) return (struct Way){nothing, ring_put, nothing, ring_read};
#ifdef ADIOS2
    return kind = name, (struct Way){adios_open, adios_put, adios_close, adios_read};
#else
    if (!strcmp(name, "warm")) return (struct Way){warm_open, file_put, nothing, NULL};
    return is_swmr = !strcmp(name, "swmr"), (struct Way){file_open, file_put, nothing, is_swmr ? swmr_read : NULL};
#endif
}

static int ascending(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

static double median(double *times, size_t count) { return qsort(times, count, 8, ascending), times[count / 2]; }

/* When the reader saw a step. Its sum shows that all of the right frame arrived. */
static double seen(size_t step) {
    double said[2];
    if (reports[0] < 0) return now();
    CHECK(read(reports[0], said, sizeof said) == sizeof said && fabs(said[1] - (cells + step)) < 0.01);
    return said[0];
}

int main(int argc, char **argv) {
    struct Way way = choose(argv[1]);
    cells = atol(argv[2]) / 8, frames = atol(argv[3]);
    /* The first third warms buffers up, and is not counted. */
    size_t is_paced = atoi(argv[4]), warm = frames / 3, heard = 0;
    ring = mmap(NULL, sizeof *ring + 16 * cells, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sem_init(&ring->full, 1, 0), sem_init(&ring->free, 1, 2);
    if (getenv("REPORTS")) reports[0] = open(getenv("REPORTS"), O_RDONLY);
    if (getenv("REPORTS")) way.read = NULL;
    if (way.read && !pipe(reports) && !fork()) way.read(), _exit(0);
    if (way.read) close(reports[1]);

    double *values = ramp(cells, 0), *stalls = ramp(frames, 0), *delays = ramp(frames, 0), began = 0, ended = 0;
    for (size_t n = 0; n < cells; n++) values[n] = 1;
    way.open();
    for (size_t step = 0; step < frames; step++) {
        values[cells - 1] = 1 + step;
        for (double rested = now() + 0.001; is_paced && now() < rested;) continue;
        double start = now();
        if (step == warm) began = start;
        way.put(step, values);
        stalls[step] = now() - start;
        if (is_paced) delays[step] = seen(heard++) - start;
    }
    while (heard < frames) ended = seen(heard++);
    way.close();
    wait(NULL);
    printf("%.9f %.9f %.9f\n", median(stalls + warm, frames - warm), median(delays + warm, frames - warm), (ended - began) / (frames - warm));
    return 0;
}
