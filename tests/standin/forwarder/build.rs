fn main() {
    let package = std::env::var("CARGO_PKG_NAME").expect("cargo names the package");
    let major = package.trim_start_matches("standin-cupti");
    println!("cargo::rerun-if-changed=../forwarder/build.rs");
    // -Bsymbolic: the address of an export is this copy's, even when another libcupti is loaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcupti.so.{major},-Bsymbolic");
}
