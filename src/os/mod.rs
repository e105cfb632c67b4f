//! Access to the operating system: files, memory limits, signals and the console.

mod atomic;
mod cgroup;
pub mod console;
mod disk;
mod fork;
mod growing;
mod lock;
mod mapping;
mod memory;
mod old_files;
mod paths;
mod special_files;
mod stop;
mod waits;

pub use atomic::{StagedFile, sync_and_close, write_atomically};
pub use console::{Stream, has_display};
pub(crate) use console::{err, errln, out, outln};
pub use disk::{check_disk_space, free_disk_space};
pub use fork::ForkHandlers;
pub use growing::{PreviousFile, append_lines, append_lines_in_place};
pub use lock::FileLock;
pub use mapping::read_mapped;
pub use memory::{
    FreeMemory, free_address_space, free_memory, memory_use, release_free_heap,
    report_allocation_failures, tune_allocator,
};
pub use old_files::{copy, link, link_or_copy, old_name, old_names, rename_to_old_name};
pub use paths::{
    cache_folder, create_folder, create_folder_of, discard, path_bytes, path_from_bytes, real_path,
    rename,
};
pub use special_files::{create_in_place, is_console, is_special_file};
pub use stop::{catch_stop_signals, stop_requested};
pub use waits::Wait;

/// The cores that this process may keep busy, given its affinity and its cgroup's quota.
pub fn cpu_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// A temporary folder with these files, for tests to use in place of `/`.
#[cfg(test)]
fn fixture(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = root.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    root
}
