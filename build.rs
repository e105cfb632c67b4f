//! Builds the parts that are not Rust: the C++ of the library, and the CUDA kernels.

#[path = "src/capi/build.rs"]
mod cpp;
#[cfg(feature = "cuda")]
#[path = "src/backend/cuda/build.rs"]
mod cuda;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    cpp::build();
    #[cfg(feature = "cuda")]
    cuda::build();
}
