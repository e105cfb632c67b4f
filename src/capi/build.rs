//! Part of the build script: compiles the C++ files into the library.

const SOURCE: &str = "src/capi/detector.cpp";
const OPENCV_SOURCE: &str = "src/capi/opencv_images.cpp";

pub fn build() {
    println!("cargo::rerun-if-changed={SOURCE}");
    println!("cargo::rerun-if-changed={OPENCV_SOURCE}");
    println!("cargo::rerun-if-changed=include");
    let mut compiler = cc::Build::new();
    // Always optimise: otherwise the C++ standard library's inline functions are exported.
    compiler.cpp(true).std("c++17").opt_level(2).include("include").file(SOURCE);
    if std::env::var_os("CARGO_FEATURE_OPENCV").is_some() {
        // The `opencv` crate links the libraries.
        match pkg_config::Config::new().cargo_metadata(false).probe("opencv4") {
            Ok(opencv) => _ = compiler.file(OPENCV_SOURCE).includes(opencv.include_paths),
            Err(_) => println!(
                "cargo::warning=pkg-config knows no opencv4: libdarknet.so will lack mat_to_image"
            ),
        }
    }
    compiler.flags(["-fvisibility=hidden", "-fvisibility-inlines-hidden", "-fno-rtti"]);
    compiler.link_lib_modifier("+whole-archive").link_lib_modifier("+export-symbols");
    if can_compile_cpp(&compiler) {
        compiler.compile("darknet_detector");
    } else {
        println!(
            "cargo::warning=no C++ compiler was found: libdarknet.so will lack class Detector"
        );
    }
}

/// Compiles an empty file, so that an error in `SOURCE` is not mistaken for a missing compiler.
fn can_compile_cpp(compiler: &cc::Build) -> bool {
    compiler.try_get_compiler().is_ok_and(|tool| {
        let probe = tool.to_command().args(["-x", "c++", "-fsyntax-only", "/dev/null"]).output();
        probe.is_ok_and(|probe| probe.status.success())
    })
}
