/* Is linked to two libraries built from cube.c, each with an HDF5 of its own. */
void serial(const char *name), parallel(const char *name);

int main(void) {
    serial("serial");
    parallel("parallel");
    serial("again");
    return 0;
}
