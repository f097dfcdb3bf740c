/* Prints whether functions exist, by dlsym and by a weak reference, then writes. */
#include "common.h"
#include <dlfcn.h>

extern int weak_multi(void) __asm__("H5Dwrite_multi") __attribute__((weak));

int main(void) {
    printf("%d %d %d\n", !!dlsym(RTLD_DEFAULT, "H5Dwrite"), !!dlsym(RTLD_DEFAULT, "H5Dwrite_multi"), !!weak_multi);
    hid_t dataset = new_cube(new_file("probed.h5"), "probed");
    herr_t (*write)(hid_t, hid_t, hid_t, hid_t, hid_t, const void *) = dlsym(RTLD_DEFAULT, "H5Dwrite");
    return write(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, DEFAULT, ramp(24, 1));
}
