! Writes an array whole, and the inside of one with ghost cells.
program fortran
  use hdf5
  implicit none
  integer(hid_t) :: file, space, memory, dataset
  integer(hsize_t) :: inner(3) = [4, 3, 2], outer(3) = [6, 5, 4], start(3) = [1, 1, 1]
  real(8) :: values(6, 5, 4)
  integer :: error, n

  values = reshape([(n, n=1, 120)], [6, 5, 4])
  call h5open_f(error)
  call h5fcreate_f("fortran.h5", H5F_ACC_TRUNC_F, file, error)
  call h5screate_simple_f(3, outer, memory, error)
  call h5dcreate_f(file, "whole", H5T_NATIVE_DOUBLE, memory, dataset, error)
  call h5dwrite_f(dataset, H5T_NATIVE_DOUBLE, values, outer, error)
  call h5dclose_f(dataset, error)
  call h5screate_simple_f(3, inner, space, error)
  call h5sselect_hyperslab_f(memory, H5S_SELECT_SET_F, start, inner, error)
  call h5dcreate_f(file, "inside", H5T_NATIVE_REAL, space, dataset, error)
  call h5dwrite_f(dataset, H5T_NATIVE_DOUBLE, values, outer, error, memory, space)
  call h5dclose_f(dataset, error)
  call h5fclose_f(file, error)
  call h5close_f(error)
end program
