/* Writes one cube, as a program or as a library. */
#include "common.h"

void cube(const char *name) { write_file(name, name[0]); }

int main(int argc, char **argv) {
    OK(H5dont_atexit());
    cube(argc > 1 ? argv[1] : "cube");
    return 0;
}
