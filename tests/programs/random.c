/* `random SEED STEPS`: a random sequence of dataspace changes, selections, types, layouts, extents, opens and closes.
 * Dataspaces live long and are changed in every way, so that a stale table puts values in the wrong place.
 * For each write it prints what HDF5 says of it, as JSON. */
#include "common.h"

enum { DATASETS = 6, SPACES = 4, MOST = 9, BUFFER = 1 << 16 };
static struct { hid_t id, spaces[SPACES]; int rank, grows; hsize_t extent[4], chunk[4]; char name[9]; } sets[DATASETS];
static hid_t file, own, memories[SPACES];

static int below(int n) { return random() % n; }

static hid_t any_type(void) {
    hid_t types[] = {H5T_NATIVE_INT8,  H5T_NATIVE_UINT16, H5T_NATIVE_INT32, H5T_NATIVE_INT64, H5T_NATIVE_FLOAT,
                     H5T_NATIVE_DOUBLE, H5T_STD_I16BE,     H5T_STD_U32BE,    H5T_IEEE_F64BE};
    return types[below(9)];
}

/* A type of the program's own, which it resizes, or replaces with one that may get the same id. */
static hid_t own_type(void) {
    if (own && H5Tget_class(own) == H5T_INTEGER && below(2)) {
        size_t size = 1 << below(4);
        H5Tset_size(own, size);
        H5Tset_precision(own, 8 * size);
    } else if (!own || below(2)) {
        if (own) H5Tclose(own);
        own = H5Tcopy(any_type());
    }
    return own;
}

static void pick_slab(hid_t space, H5S_seloper_t operator) {
    hsize_t extent[4], start[4], stride[4], count[4], block[4];
    int rank = H5Sget_simple_extent_dims(space, extent, NULL), is_box = below(2);
    for (int a = 0; a < rank; a++) {
        start[a] = below(extent[a]);
        block[a] = is_box ? 1 : 1 + below(extent[a] - start[a]);
        stride[a] = block[a] + (is_box ? 0 : below(3));
        count[a] = 1 + below((extent[a] - start[a] - block[a]) / stride[a] + 1);
    }
    H5Sselect_hyperslab(space, operator, start, is_box ? NULL : stride, count, is_box ? NULL : block);
}

static void pick_points(hid_t space, H5S_seloper_t operator) {
    hsize_t extent[4], points[4 * 7];
    int rank = H5Sget_simple_extent_dims(space, extent, NULL), count = 1 + below(7);
    for (int n = 0; n < count * rank; n++) points[n] = below(extent[n % rank]);
    H5Sselect_elements(space, operator, count, points);
}

static void change(int d, hid_t *space) {
    hid_t other = sets[d].spaces[below(SPACES)], old = *space;
    hssize_t offset[4] = {0};
    int is_slab = H5Sget_select_type(old) == H5S_SEL_HYPERSLABS;
    switch (below(16)) {
    case 0: H5Sselect_all(old); break;
    case 1: H5Sselect_none(old); break;
    case 2: pick_points(old, H5S_SELECT_SET); break;
    case 3: if (H5Sget_select_type(old) == H5S_SEL_POINTS) pick_points(old, H5S_SELECT_APPEND); break;
    case 4: if (is_slab) pick_slab(old, H5S_SELECT_OR); break;
    case 5: if (is_slab) pick_slab(old, H5S_SELECT_AND + below(4)); break;
    /* In a chunked dataset HDF5 misplaces some shifted selections: the file then depends on the shape of its chunks. */
    case 6: offset[below(sets[d].rank)] = sets[d].grows ? 0 : below(3) - 1; /* falls through */
    case 7: H5Soffset_simple(old, offset); break;
    case 8: *space = H5Scopy(other), H5Sclose(old); break;
    case 9: H5Idec_ref(old), *space = H5Dget_space(sets[d].id); break;
    case 10: H5Sclose(old), *space = H5Screate_simple(sets[d].rank, sets[d].extent, NULL); break;
#if SINCE(1, 10)
    case 11: if (other != old) H5Sselect_copy(old, other); break;
    case 12: if (other != old && is_slab && H5Sget_select_type(other) == H5S_SEL_HYPERSLABS) H5Smodify_select(old, H5S_SELECT_OR, other); break;
#endif
    default: pick_slab(old, H5S_SELECT_SET);
    }
}

/* Makes a long-lived dataspace select `count` cells of a buffer. */
static hid_t memory_for(hid_t in_file, hsize_t count) {
    hid_t memory = memories[below(SPACES)];
    hsize_t rows = count % 3 ? 1 : 3, stride = 1 + below(2), extent[] = {rows + 2, count / rows * stride + 3};
    if (below(4) == 0) return H5S_ALL;
    if (below(4) == 0) return in_file;
    H5Sset_extent_simple(memory, 2, extent, NULL);
    H5Sselect_hyperslab(memory, H5S_SELECT_SET, DIMS(below(3), below(4)), DIMS(1, stride), DIMS(rows, count / rows), NULL);
    return memory;
}

/* H5Sselect_valid lets a shifted point lie one past the end. */
static int is_inside(int d, hid_t space) {
    hsize_t first[4], last[4];
    int is_valid = H5Sselect_valid(space) > 0 && H5Sget_select_bounds(space, first, last) >= 0;
    for (int a = 0; a < sets[d].rank; a++) is_valid = is_valid && last[a] < sets[d].extent[a];
    return is_valid;
}

/* HDF5 gets the pattern of some overlapping hyperslabs wrong, and may then write other cells or never return. */
static int is_consistent(hid_t space) {
#if SINCE(1, 10)
    hsize_t start[4], stride[4], count[4], block[4], cells = 1;
    if (H5Sget_select_type(space) != H5S_SEL_HYPERSLABS || H5Sis_regular_hyperslab(space) <= 0) return 1;
    H5Sget_regular_hyperslab(space, start, stride, count, block);
    for (int a = 0; a < H5Sget_simple_extent_ndims(space); a++) cells *= count[a] * block[a];
    return cells == H5Sget_select_npoints(space);
#endif
    return 1;
}

static void print_facts(int d, hid_t type, hid_t space) {
    hsize_t first[4] = {0}, last[4] = {0}, count = H5Sget_select_npoints(space);
    hid_t stored = H5Dget_type(sets[d].id);
    if (count) H5Sget_select_bounds(space, first, last);
    printf("{\"path\": \"/%s\", \"cells\": %d, \"size\": %d, \"converts\": %d, \"kind\": %d, \"axes\": [", sets[d].name, (int)count,
           (int)H5Tget_size(type), !H5Tequal(stored, type), H5Sget_select_type(space));
    for (int a = 0; a < sets[d].rank; a++)
        printf("%s[%d, %d, %d, %d]", a ? ", " : "", (int)first[a], (int)last[a], (int)sets[d].extent[a], sets[d].grows ? (int)sets[d].chunk[a] : MOST);
    puts("]}");
    H5Tclose(stored);
}

static void write_some(int d, hid_t in_file) {
    static double buffer[BUFFER];
    hid_t type = below(2) ? own_type() : any_type(), whole = H5Dget_space(sets[d].id);
    hsize_t count = H5Sget_select_npoints(in_file == H5S_ALL ? whole : in_file);
    int cells = 6 * H5Sget_simple_extent_npoints(whole) + 99;
    H5Sclose(whole);
    /* HDF5 1.8 crashes on a hyperslab that has become empty. */
    if (!count && !SINCE(1, 10)) H5Sselect_none(in_file);
    if (in_file != H5S_ALL && count && !(is_inside(d, in_file) && is_consistent(in_file))) return;
    for (int n = 0; n < cells; n++) buffer[n] = 1 + below(120);
    H5Tconvert(H5T_NATIVE_DOUBLE, type, cells, buffer, NULL, DEFAULT);
    OK(H5Dwrite(sets[d].id, type, count ? memory_for(in_file, count) : in_file, in_file, DEFAULT, buffer));
    whole = H5Dget_space(sets[d].id);
    print_facts(d, type, in_file == H5S_ALL ? whole : in_file);
    H5Sclose(whole);
}

static void grow(int d) {
    int axis = below(sets[d].rank);
    if (!sets[d].grows || sets[d].extent[axis] == MOST) return;
    sets[d].extent[axis]++;
    /* Through another handle, of which the first hears nothing. */
    hid_t second = H5Dopen2(file, sets[d].name, DEFAULT);
    OK(H5Dset_extent(below(2) ? second : sets[d].id, sets[d].extent));
    hid_t model = H5Dget_space(second);
    for (int s = 0; s < SPACES; s++) {
        if (below(2)) H5Sset_extent_simple(sets[d].spaces[s], sets[d].rank, sets[d].extent, NULL);
        else H5Sextent_copy(sets[d].spaces[s], model);
        pick_slab(sets[d].spaces[s], H5S_SELECT_SET);
    }
    H5Sclose(model);
    H5Dclose(second);
}

static void create(int d) {
    hsize_t *chunk = sets[d].chunk, most[4];
    int layout = below(4), rank = sets[d].rank = 1 + below(4);
    sets[d].grows = layout >= 2;
    for (int a = 0; a < rank; a++) {
        sets[d].extent[a] = 2 + below(5);
        chunk[a] = 1 + below(sets[d].extent[a]);
        most[a] = !sets[d].grows ? sets[d].extent[a] : below(2) ? MOST : H5S_UNLIMITED;
    }
    hid_t dcpl = H5Pcreate(H5P_DATASET_CREATE), space = H5Screate_simple(rank, sets[d].extent, most);
    H5Pset_fill_time(dcpl, H5D_FILL_TIME_ALLOC);
    if (layout == 1) H5Pset_layout(dcpl, H5D_COMPACT);
    if (layout >= 2) H5Pset_chunk(dcpl, rank, chunk);
    if (layout == 3) H5Pset_deflate(dcpl, 1);
    sprintf(sets[d].name, "%c", 'a' + d);
    OK(sets[d].id = H5Dcreate2(file, sets[d].name, any_type(), space, DEFAULT, dcpl, DEFAULT));
    for (int s = 0; s < SPACES; s++) sets[d].spaces[s] = H5Scopy(space);
}

int main(int argc, char **argv) {
    srandom(atoi(argv[1]));
    file = new_file("random.h5");
    for (int d = 0; d < DATASETS; d++) create(d);
    for (int s = 0; s < SPACES; s++) memories[s] = H5Screate(H5S_SIMPLE);
    for (int step = 0; step < atoi(argv[2]); step++) {
        int d = below(DATASETS), what = below(40);
        hid_t *space = &sets[d].spaces[below(SPACES)];
        if (what == 0) grow(d);
        else if (what == 1) H5Dclose(sets[d].id), sets[d].id = H5Dopen2(file, sets[d].name, DEFAULT);
        else if (what == 2) H5Idec_ref(sets[d].id), sets[d].id = H5Oopen(file, sets[d].name, DEFAULT);
        else if (what == 3 && step < 750) write_some(d, H5S_ALL);
        else if (what < 25) change(d, space);
        else write_some(d, *space);
    }
    return 0;
}
