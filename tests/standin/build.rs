fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // The library owns a thread and fork handlers, so it must stay mapped.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so.1,-z,nodelete");
}
