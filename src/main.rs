//! The program. All of its code is in the library, but for what depends on how it is linked.

fn main() -> std::process::ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    use_built_in_lookups();
    ensemble::front::main()
}

// Loading libgcc_s for its unwinder takes a tenth of each start, so that is linked in.
#[cfg(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static")))]
#[link(name = "gcc_eh", kind = "static", modifiers = "+whole-archive")]
unsafe extern "C" {}

/// A static glibc would load the modules that /etc/nsswitch.conf names, and it crashes in systemd's.
///
/// This is here because scripts/package turns `crt-static` on for this file alone.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
fn use_built_in_lookups() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const libc::c_char, services: *const libc::c_char) -> libc::c_int;
    }
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both strings end in NUL and are static, and no other thread exists yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
