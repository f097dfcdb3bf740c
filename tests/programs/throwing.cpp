// Has an error handler throw through H5Dwrite, then writes through the C++ API.
#include <H5Cpp.h>
#include <cstdio>
#include <filesystem>
#include <numeric>
#include <stdexcept>
#include <vector>

int main() {
    H5::H5File file("cpp.h5", H5F_ACC_TRUNC);
    hsize_t shape[] = {40, 50, 60}, few = 5;
    std::vector<double> values(40 * 50 * 60);
    std::iota(values.begin(), values.end(), 1);
    H5::DataSet dataset = file.createGroup("g").createDataSet("field", H5::PredType::IEEE_F32BE, H5::DataSpace(3, shape));

    H5Eset_auto2(H5E_DEFAULT, [](hid_t, void *) -> herr_t { throw std::runtime_error("thrown"); }, nullptr);
    try {
        H5Dwrite(dataset.getId(), H5T_NATIVE_DOUBLE, H5Screate_simple(1, &few, nullptr), H5S_ALL, H5P_DEFAULT, values.data());
    } catch (const std::runtime_error &error) {
        std::puts(error.what());
    }
    // This write looks sound, and is large enough for a second thread to copy it, which must not outlive the call.
    file.flush(H5F_SCOPE_LOCAL);
    std::filesystem::copy_file("cpp.h5", "copy.h5");
    hid_t read_only = H5Dopen2(H5Fopen("copy.h5", H5F_ACC_RDONLY, H5P_DEFAULT), "g/field", H5P_DEFAULT);
    std::filesystem::remove("copy.h5");
    try {
        H5Dwrite(read_only, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data());
    } catch (const std::runtime_error &error) {
        std::printf("%s with %td thread\n", error.what(), std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}));
    }
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
    dataset.write(values.data(), H5::PredType::NATIVE_DOUBLE);
    file.createDataSet("after", H5::PredType::NATIVE_DOUBLE, H5::DataSpace(3, shape)).write(values.data(), H5::PredType::NATIVE_DOUBLE);
}
