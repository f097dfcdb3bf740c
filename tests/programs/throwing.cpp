// Writes through the C++ API, then has an error handler throw through H5Dwrite.
#include <H5Cpp.h>
#include <cstdio>
#include <numeric>
#include <stdexcept>
#include <vector>

int main() {
    H5::H5File file("cpp.h5", H5F_ACC_TRUNC);
    hsize_t shape[] = {40, 50, 60}, few = 5;
    std::vector<double> values(40 * 50 * 60);
    std::iota(values.begin(), values.end(), 1);
    H5::DataSet dataset = file.createGroup("g").createDataSet("field", H5::PredType::IEEE_F32BE, H5::DataSpace(3, shape));
    dataset.write(values.data(), H5::PredType::NATIVE_DOUBLE);

    H5Eset_auto2(H5E_DEFAULT, [](hid_t, void *) -> herr_t { throw std::runtime_error("thrown"); }, nullptr);
    try {
        H5Dwrite(dataset.getId(), H5T_NATIVE_DOUBLE, H5Screate_simple(1, &few, nullptr), H5S_ALL, H5P_DEFAULT, values.data());
    } catch (const std::runtime_error &error) {
        std::puts(error.what());
    }
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
    file.createDataSet("after", H5::PredType::NATIVE_DOUBLE, H5::DataSpace(3, shape)).write(values.data(), H5::PredType::NATIVE_DOUBLE);
}
