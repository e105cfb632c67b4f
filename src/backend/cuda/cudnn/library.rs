//! Loads cuDNN, and the libraries that it would load later. It aborts the process if one of those
//! is missing, so each is found first.

use super::api::Api;
use crate::backend::cuda::libraries;
use crate::error::{Error, Result};
use libloading::Library;
use std::path::Path;
use std::sync::LazyLock;

const WHEEL: &str = "nvidia/cudnn/lib";
/// Each major version, newest first, with the parts that convolutions need.
const VERSIONS: [(usize, [&str; 4]); 2] = [
    (9, ["graph", "engines_precompiled", "engines_runtime_compiled", "heuristic"]),
    (8, ["ops_infer", "ops_train", "cnn_infer", "cnn_train"]),
];

/// The newest cuDNN that is installed, from 8.9 on.
pub fn load() -> Result<&'static Api> {
    static API: LazyLock<Result<Api>> = LazyLock::new(|| {
        let newest = VERSIONS.iter().find_map(|(major, parts)| {
            let library = libraries::find(&format!("libcudnn.so.{major}"), WHEEL)?;
            Some(load_parts(library, *major, parts))
        });
        newest.unwrap_or_else(|| Err(not_installed()))
    });
    API.as_ref().map_err(Error::clone)
}

fn not_installed() -> Error {
    Error::new("cuDNN 8.9 or 9 is not installed")
}

fn load_parts(library: &'static Library, major: usize, parts: &[&str]) -> Result<Api> {
    let api = Api::from_library(library).ok_or_else(not_installed)?;
    let folder = libraries::folder_of(library, "cudnnGetVersion").ok_or_else(not_installed)?;
    for part in parts {
        require(&format!("libcudnn_{part}.so.{major}"), &folder, &[WHEEL])?;
    }
    if api.version() < [8, 9, 0] {
        return Err(not_installed());
    }
    let cuda = api.cuda_major();
    let wheels = ["nvidia/cublas/lib", &format!("nvidia/cu{cuda}/lib")];
    require(&format!("libcublasLt.so.{cuda}"), &folder, &wheels).map(|()| api)
}

/// Loads a library, so that cuDNN finds it by name. One installed with cuDNN is preferred.
fn require(soname: &str, cudnn_folder: &Path, wheels: &[&str]) -> Result<()> {
    let packages = cudnn_folder.ancestors().nth(3).filter(|_| cudnn_folder.ends_with(WHEEL));
    let wheels_beside = packages.into_iter().flat_map(|to| wheels.iter().map(|name| to.join(name)));
    let mut near = std::iter::once(cudnn_folder.to_owned()).chain(wheels_beside);
    let found = (near.find_map(|folder| libraries::load(&folder.join(soname))))
        .or_else(|| wheels.iter().find_map(|wheel| libraries::find(soname, wheel)));
    let folder = cudnn_folder.display();
    let missing = || format!("the cuDNN in {folder} needs {soname}, which cannot be loaded");
    found.map(drop).ok_or_else(|| Error::new(missing()))
}
