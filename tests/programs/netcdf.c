/* Writes three records of a netCDF-4 variable level by level, and each record's time after it. */
#include <netcdf.h>

int main(void) {
    int file, dims[4], temp, time, depth;
    nc_create("levels.nc", NC_NETCDF4, &file);
    for (int a = 0; a < 4; a++) nc_def_dim(file, (const char *[]){"time", "depth", "y", "x"}[a], a ? a + 2 : NC_UNLIMITED, &dims[a]);
    nc_def_var(file, "temp", NC_FLOAT, 4, dims, &temp);
    nc_def_var(file, "time", NC_DOUBLE, 1, dims, &time);
    nc_def_var(file, "depth", NC_DOUBLE, 1, dims + 1, &depth);
    nc_put_att_text(file, temp, "units", 1, "K");
    nc_put_att_text(file, depth, "units", 1, "m");
    nc_put_var_double(file, depth, (double[]){5, 15, 25});
    for (size_t step = 0; step < 3; step++) {
        for (size_t level = 0; level < 3; level++) {
            double values[20];
            for (int n = 0; n < 20; n++) values[n] = 1 + n + 20 * level + 100 * step;
            nc_put_vara_double(file, temp, (size_t[]){step, level, 0, 0}, (size_t[]){1, 1, 4, 5}, values);
        }
        nc_put_var1_double(file, time, &step, &(double){0.5 + step});
    }
    return nc_close(file);
}
