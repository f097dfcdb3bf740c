! `fortran NAME SCALE`: a dataset of 32^3 for each step. Prints as workloads.c does.
program fortran
  use hdf5
  implicit none
  integer(hid_t) :: file, space, dataset
  integer(hsize_t) :: shape(3) = 32
  integer(8) :: start, finish, rate
  real(8) :: values(32, 32, 32)
  integer :: error, step, scale
  character(20) :: name

  call get_command_argument(2, name)
  read (name, *) scale
  call random_number(values)
  call h5open_f(error)
  call h5fcreate_f("out.h5", H5F_ACC_TRUNC_F, file, error)
  call h5screate_simple_f(3, shape, space, error)
  call system_clock(start, rate)
  do step = 1, 400*scale
    write (name, "(a, i6.6)") "u_", step
    call h5dcreate_f(file, name, H5T_NATIVE_DOUBLE, space, dataset, error)
    call h5dwrite_f(dataset, H5T_NATIVE_DOUBLE, values, shape, error)
    call h5dclose_f(dataset, error)
  end do
  call system_clock(finish)
  call h5fclose_f(file, error)
  print *, real(finish - start, 8)/rate, 400_8*scale*8*size(values)
end program
