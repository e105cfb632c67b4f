//! Finds NVIDIA's libraries at run time: on the system, or in pip's wheels.

use libloading::Library;
use std::env;
use std::ffi::{CStr, OsStr, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Loads `soname` as the system finds it, or else from `wheel_folder` (as in `nvidia/cudnn/lib`)
/// of a Python environment. The library stays loaded until the process ends.
pub fn find(soname: &str, wheel_folder: &str) -> Option<&'static Library> {
    let in_wheels = std::iter::once_with(package_folders).flatten();
    let in_wheels = in_wheels.map(|packages| packages.join(wheel_folder).join(soname));
    std::iter::once(PathBuf::from(soname)).chain(in_wheels).find_map(|path| load(&path))
}

pub fn load(path: &Path) -> Option<&'static Library> {
    // SAFETY: NVIDIA's libraries are safe to load with `dlopen`, and are never unloaded.
    let library = unsafe { Library::new(path) }.ok()?;
    Some(Box::leak(Box::new(library)))
}

/// The folder from which the library was loaded. `symbol` is any that it defines.
pub fn folder_of(library: &Library, symbol: &str) -> Option<PathBuf> {
    let mut found = MaybeUninit::uninit();
    // SAFETY: the symbol is not called. If `dladdr` succeeds, it fills `found`, whose name is a C
    // string that lives as long as the library.
    let name = unsafe {
        let address = *library.get::<*const c_void>(symbol.as_bytes()).ok()?;
        let is_known = libc::dladdr(address, found.as_mut_ptr()) != 0;
        is_known.then(|| CStr::from_ptr(found.assume_init().dli_fname))?
    };
    Path::new(OsStr::from_bytes(name.to_bytes())).parent().map(Path::to_owned)
}

/// The package folders of the user's Python environments, the active environment's first.
fn package_folders() -> Vec<PathBuf> {
    let paths_in = |name| {
        let paths: Vec<_> = env::split_paths(&env::var_os(name).unwrap_or_default()).collect();
        // An empty or relative entry would load code from the current folder.
        paths.into_iter().filter(|path| path.is_absolute())
    };
    let prefixes = (paths_in("VIRTUAL_ENV").chain(paths_in("CONDA_PREFIX")))
        .chain(paths_in("PATH").filter_map(|folder| folder.parent().map(Path::to_owned)))
        .chain(paths_in("HOME").map(|home| home.join(".local")));
    paths_in("PYTHONPATH").chain(prefixes.flat_map(|prefix| packages_under(&prefix))).collect()
}

fn packages_under(prefix: &Path) -> Vec<PathBuf> {
    let entries = prefix.join("lib").read_dir().into_iter().flatten().flatten();
    let mut pythons: Vec<_> = entries
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python3"))
        .map(|entry| entry.path())
        .collect();
    pythons.sort();
    let folders = |python: PathBuf| ["site-packages", "dist-packages"].map(|to| python.join(to));
    pythons.into_iter().flat_map(folders).filter(|folder| folder.is_dir()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_packages_of_every_python_under_a_prefix() {
        let prefix = tempfile::tempdir().unwrap();
        let wanted = ["lib/python3.11/dist-packages", "lib/python3.12/site-packages"];
        for folder in wanted.iter().chain(&["lib/perl/site-packages"]) {
            std::fs::create_dir_all(prefix.path().join(folder)).unwrap();
        }
        assert_eq!(packages_under(prefix.path()), wanted.map(|folder| prefix.path().join(folder)));
    }
}
