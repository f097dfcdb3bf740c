/* Each scenario uses one unusual way to name, select or write. */
#include "common.h"
#include <errno.h>
#include <hdf5_hl.h>
#include <sys/stat.h>

static hid_t file;

static void high_level(void) { OK(H5LTmake_dataset_double(file, "lite", 3, DIMS(2, 3, 4), ramp(24, 1))); }

/* One id stands for three types in turn, between writes of a predefined one. */
static void changed_type(void) {
    hid_t dataset = new_dataset(file, "x", H5T_NATIVE_INT, 1, DIMS(5), NULL), in_file = H5Dget_space(dataset);
    hid_t own = H5Tcopy(H5T_NATIVE_INT), one = H5Screate(H5S_SCALAR);
    for (int n = 0; n < 5; n++) {
        if (n == 2) OK(H5Tset_order(own, H5T_ORDER_BE));
        if (n == 3) OK(H5Tset_size(own, 2));
        H5Sselect_hyperslab(in_file, H5S_SELECT_SET, DIMS(n), NULL, DIMS(1), NULL);
        OK(H5Dwrite(dataset, n % 3 == 1 ? H5T_NATIVE_INT : own, one, in_file, DEFAULT, &(int){0x01020304}));
    }
}

static void put(const char *name, hid_t memory, hid_t in_file, hid_t dxpl) {
    hid_t dataset = new_dataset(file, name, H5T_NATIVE_DOUBLE, 3, DIMS(6, 7, 8), NULL);
    OK(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, memory, in_file, dxpl, ramp(2000, 1)));
    H5Dclose(dataset);
}

static hid_t slab(hsize_t *extent, hsize_t *start, hsize_t *stride, hsize_t *count, hsize_t *block) {
    hid_t space = H5Screate_simple(3, extent, NULL);
    OK(H5Sselect_hyperslab(space, H5S_SELECT_SET, start, stride, count, block));
    return space;
}

static hid_t flat(hid_t like) { return H5Screate_simple(1, DIMS(H5Sget_select_npoints(like)), NULL); }

static void selections(void) {
    hsize_t *extent = DIMS(6, 7, 8);
    put("ghosts", slab(DIMS(10, 11, 12), DIMS(2, 2, 2), NULL, extent, NULL), H5S_ALL, DEFAULT);
    hid_t space = slab(extent, DIMS(0, 1, 1), DIMS(2, 3, 4), DIMS(3, 2, 2), DIMS(1, 2, 3));
    put("strided", flat(space), space, DEFAULT);
    put("memory_all", H5S_ALL, space, DEFAULT);
    H5Sselect_hyperslab(space, H5S_SELECT_XOR, DIMS(1, 0, 0), NULL, DIMS(3, 5, 3), NULL);
    put("irregular", flat(space), space, DEFAULT);
    H5Sselect_elements(space, H5S_SELECT_SET, 3, DIMS(5, 6, 7, 0, 0, 1, 2, 3, 4));
    put("points", flat(space), space, DEFAULT);
    H5Sselect_none(space);
    put("empty", space, space, DEFAULT);
    space = slab(extent, DIMS(1, 1, 1), NULL, DIMS(2, 3, 4), NULL);
    put("reshaped", H5Screate_simple(2, DIMS(8, 3), NULL), space, DEFAULT);
    H5Soffset_simple(space, (hssize_t[]){2, -1, 3});
    put("shifted", flat(space), space, DEFAULT);
    H5Sselect_hyperslab(space, H5S_SELECT_SET, DIMS(0, 2, 0), NULL, DIMS(2, 2, 2), NULL);
    put("still_shifted", flat(space), space, DEFAULT);
#if SINCE(1, 14)
    put("block", H5S_BLOCK, slab(extent, DIMS(1, 2, 3), NULL, DIMS(2, 3, 4), NULL), DEFAULT);
    hid_t dxpl = H5Pcreate(H5P_DATASET_XFER);
    H5Pset_dataset_io_hyperslab_selection(dxpl, 3, H5S_SELECT_SET, DIMS(1, 0, 2), DIMS(1, 1, 1), DIMS(1, 1, 1), DIMS(2, 3, 4));
    H5Pset_dataset_io_hyperslab_selection(dxpl, 3, H5S_SELECT_OR, DIMS(4, 4, 4), DIMS(1, 1, 1), DIMS(1, 1, 1), DIMS(2, 2, 2));
    put("plist", H5S_BLOCK, H5S_PLIST, H5Pcopy(dxpl));
#endif
}

static void chunks(void) {
    hid_t plain = new_dataset(file, "plain", H5T_NATIVE_DOUBLE, 2, DIMS(5, 7), DIMS(4, 4));
    for (int n = 0; n < 4; n++) OK(H5DOwrite_chunk(plain, DEFAULT, 0, DIMS(n / 2 * 4, n % 2 * 4), 128, ramp(16, 1 + 16 * n)));
    hid_t dcpl = H5Dget_create_plist(plain);
    H5Pset_shuffle(dcpl);
    hid_t shuffled = H5Dcreate2(file, "shuffled", H5T_NATIVE_DOUBLE, H5Dget_space(plain), DEFAULT, dcpl, DEFAULT);
    OK(H5DOwrite_chunk(shuffled, DEFAULT, 0, DIMS(0, 0), 128, calloc(16, 8)));
    OK(H5DOwrite_chunk(shuffled, DEFAULT, 1, DIMS(0, 4), 128, ramp(16, 1)));
}

static void handles(void) {
    hid_t group = H5Gcreate2(file, "g", DEFAULT, DEFAULT, DEFAULT), id;
    const char *names[] = {"by_index", "by_name", "by_reference", "by_reference_2", "moved", "reopened"};
    for (int n = 0; n < 6; n++) H5Dclose(new_cube(group, names[n]));
    fill_cube(id = H5Oopen_by_idx(file, "g", H5_INDEX_NAME, H5_ITER_INC, 0, DEFAULT), 100);
    H5Idec_ref(id);
    H5Iinc_ref(id = H5Oopen(group, ".//by_name", DEFAULT));
    H5Oclose(id);
    fill_cube(id, 200);
    H5Oclose(id);
    hobj_ref_t reference;
    H5Rcreate(&reference, group, "by_reference", H5R_OBJECT, -1);
#if SINCE(1, 10)
    fill_cube(H5Rdereference2(file, DEFAULT, H5R_OBJECT, &reference), 300);
#else
    fill_cube(H5Rdereference(file, H5R_OBJECT, &reference), 300);
#endif
#if SINCE(1, 12)
    H5R_ref_t newer;
    H5Rcreate_object(file, "/g/by_reference_2", DEFAULT, &newer);
    fill_cube(H5Ropen_object(&newer, DEFAULT, DEFAULT), 400);
    H5Rdestroy(&newer);
#endif
    id = H5Dopen2(group, "moved", DEFAULT);
    H5Lmove(group, "moved", file, "arrived", DEFAULT, DEFAULT);
    fill_cube(id, 500);
    fill_cube(id = new_cube(group, NULL), 600);
    H5Olink(id, group, "linked", DEFAULT, DEFAULT);
    fill_cube(id = new_cube(group, NULL), 700);
    H5Dclose(id);
    hid_t other = new_file("other.h5");
    H5Dclose(new_cube(other, "outside"));
    H5Fclose(other);
    H5Lcreate_external("other.h5", "outside", file, "link", DEFAULT, DEFAULT);
    fill_cube(H5Dopen2(file, "link", DEFAULT), 900);
    H5close();
    file = H5Fopen("calls.h5", H5F_ACC_RDWR, DEFAULT);
    fill_cube(H5Dopen2(file, "/g/reopened", DEFAULT), 800);
}

static herr_t handler(void *unused) { return puts("the handler was called"), 0; }

static herr_t show(unsigned n, const H5E_error2_t *error, void *unused) {
    /* Some errors of HDF5 1.10 go on with the time of day. */
    const char *time = strstr(error->desc, "time = ");
    return printf("%s: %.*s\n", error->func_name, time ? (int)(time - error->desc) : -1, error->desc), 0;
}

static void failures(void) {
    H5Eset_auto1(handler, NULL);
    hid_t dataset = new_cube(file, "good"), dxpl = H5Pcreate(H5P_DATASET_XFER), small = H5Screate_simple(1, DIMS(5), NULL);
    H5Pset_data_transform(H5Pcreate(H5P_DATASET_XFER), "x+1");
    errno = 77;
    OK(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, dxpl, ramp(24, 1)));
    printf("errno %d, %d errors\n", errno, (int)H5Eget_num(H5E_DEFAULT));
    hid_t outside = slab(DIMS(2, 3, 4), DIMS(1, 1, 1), NULL, DIMS(2, 3, 4), NULL);
    hid_t bad[][4] = {{dataset, H5T_NATIVE_DOUBLE, small, H5S_ALL}, {dataset, H5T_C_S1, H5S_ALL, H5S_ALL}, {dataset, -1, H5S_ALL, H5S_ALL},
                      {file, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL},  {dataset, H5T_NATIVE_DOUBLE, flat(outside), outside},
                      {dataset, H5T_NATIVE_DOUBLE, dxpl, H5S_ALL}};
    for (int n = 0; n < 6; n++) {
        errno = 77;
        CHECK(H5Dwrite(bad[n][0], bad[n][1], bad[n][2], bad[n][3], DEFAULT, ramp(99, 50)) < 0);
        printf("errno %d\n", errno);
        H5Ewalk2(H5E_DEFAULT, H5E_WALK_DOWNWARD, show, NULL);
    }
    CHECK(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, DEFAULT, NULL) < 0);
    CHECK(H5Dopen2(file, NULL, DEFAULT) < 0 && H5Fopen("none.h5", H5F_ACC_RDONLY, DEFAULT) < 0);
    printf("errno %d\n", errno);
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_DOWNWARD, show, NULL);
}

static void transform(void) {
    hid_t dxpl = H5Pcreate(H5P_DATASET_XFER);
    H5Pset_data_transform(dxpl, "x+2");
    put("transformed", H5S_ALL, H5S_ALL, dxpl);
    put("plain", H5S_ALL, H5S_ALL, H5Pcreate(H5P_DATASET_XFER));
}

static void names(void) {
    mkdir("sub", 0777);
    CHECK(chdir("sub") == 0);
    write_cube(file, "after_chdir", 1);
    write_cube(new_file("./caf\xe9.h5"), "\xff\n<b>", 2);
}

#if SINCE(1, 14)
static void modern(void) {
    hid_t events = H5EScreate(), type = H5T_NATIVE_DOUBLE, types[] = {type, type}, all[] = {H5S_ALL, H5S_ALL};
    hid_t space = H5Screate_simple(3, DIMS(2, 3, 4), NULL), group = H5Gcreate_async(file, "g", DEFAULT, DEFAULT, DEFAULT, events);
    hid_t one = H5Dcreate_async(group, "async", type, space, DEFAULT, DEFAULT, DEFAULT, events);
    OK(H5Dwrite_async(one, type, H5S_ALL, H5S_ALL, DEFAULT, ramp(24, 1), events));
    hid_t two[] = {new_cube(file, "multi_a"), new_cube(file, "multi_b")}, more[] = {new_cube(file, "both_a"), new_cube(file, "both_b")};
    OK(H5Dwrite_multi(2, two, types, all, all, DEFAULT, (const void *[]){ramp(24, 100), ramp(24, 200)}));
    OK(H5Dwrite_multi_async(2, more, types, all, all, DEFAULT, (const void *[]){ramp(24, 300), ramp(24, 400)}, events));
    H5Dclose_async(one, events);
}

static void overwritten(void) {
    hid_t dxpl = H5Pcreate(H5P_DATASET_XFER);
    H5Pset_modify_write_buf(dxpl, 1);
    H5Pset_selection_io(dxpl, H5D_SELECTION_IO_MODE_ON);
    for (hsize_t count = 1000; count <= 1000000; count *= 1000) {
        double *values = ramp(count, 1);
        hid_t dataset = new_dataset(file, count == 1000 ? "small" : "large", H5T_IEEE_F64BE, 1, &count, NULL);
        OK(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, dxpl, values));
        CHECK(values[5] != 6);
    }
}
#endif

#if SINCE(2, 0)
static void native_complex(void) {
    hid_t dataset = new_dataset(file, "complex", H5T_NATIVE_DOUBLE_COMPLEX, 1, DIMS(12), NULL);
    OK(H5Dwrite(dataset, H5T_NATIVE_DOUBLE_COMPLEX, H5S_ALL, H5S_ALL, DEFAULT, ramp(24, 1)));
}
#endif

int main(int argc, char **argv) {
    file = new_file("calls.h5");
    SCENARIO(high_level);
    SCENARIO(changed_type);
    SCENARIO(selections);
    SCENARIO(chunks);
    SCENARIO(handles);
    SCENARIO(failures);
    SCENARIO(transform);
    SCENARIO(names);
#if SINCE(1, 14)
    SCENARIO(modern);
    SCENARIO(overwritten);
#endif
#if SINCE(2, 0)
    SCENARIO(native_complex);
#endif
    return 1;
}
