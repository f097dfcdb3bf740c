//! The I/O report.
