fn main() {
    // CUPTI keeps pointers into the library, so it must stay mapped whatever the driver does with its handle.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete,-soname,libppingcupti.so");
}
