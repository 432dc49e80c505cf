//! Every pane and every message starts this program anew. As a position-independent executable it would spend a
//! fifth of that start on relocations. Its libraries, stack and heap still get random addresses.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("TARGET").is_ok_and(|target| target.ends_with("-linux-gnu")) {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
