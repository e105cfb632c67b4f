//! Whether a card drives a display, by Linux's account.

use std::fs;
use std::path::{Path, PathBuf};

/// `pci_device` is the card's folder in `/sys/bus/pci/devices`.
pub fn has_enabled_connector(pci_device: &Path) -> bool {
    let children = |folder: PathBuf| {
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
    };
    let mut connectors = children(pci_device.join("drm")).flat_map(children);
    connectors.any(|path| fs::read(path.join("enabled")).is_ok_and(|text| text == b"enabled\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_enabled_connector_counts() {
        let device = tempfile::tempdir().unwrap();
        assert!(!has_enabled_connector(device.path()));
        for (name, state) in [("card1-DP-1", "disabled"), ("card1-HDMI-A-1", "enabled")] {
            let connector = device.path().join("drm/card1").join(name);
            fs::create_dir_all(&connector).unwrap();
            fs::write(connector.join("enabled"), format!("{state}\n")).unwrap();
            assert_eq!(has_enabled_connector(device.path()), state == "enabled");
        }
    }
}
