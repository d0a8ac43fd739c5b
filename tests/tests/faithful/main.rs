//! The supervisor performs file calls itself, so it must give the kernel's answers.

mod calls;
mod differential;
mod pjdfstest;
