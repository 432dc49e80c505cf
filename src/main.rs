//! The program. All of its code is in the library.
#![cfg_attr(feature = "fuzz", no_main)]

#[cfg(feature = "fuzz")]
use ensemble as _;

#[cfg(not(feature = "fuzz"))]
fn main() -> std::process::ExitCode {
    ensemble::front::main()
}
