//! Images as users have them, all the way to the trained weights.

use crate::project::Project;
use crate::training::toy::{FINAL, TRAIN, Toy, files_in};
use image::codecs::png::PngEncoder;
use image::{DynamicImage, ImageEncoder, ImageFormat};

const AUGMENTED: Toy = Toy { net: "mosaic=1 max_batches=3", head: "", data: "" };

fn weights(project: &Project, flags: &str) -> Vec<u8> {
    project.succeed(&format!("{TRAIN} -seed 1 {flags}"));
    project.read(FINAL)
}

fn picture(project: &Project, number: usize) -> DynamicImage {
    image::open(project.path(&format!("{number}.png"))).unwrap()
}

#[test]
fn the_same_pixels_train_the_same_however_they_are_stored() {
    let project = AUGMENTED.create();
    let expected = weights(&project, "");
    let stored = [
        ("0.BMP", ImageFormat::Bmp, picture(&project, 0)),
        ("1.tif", ImageFormat::Tiff, picture(&project, 1)),
        ("2.webp", ImageFormat::WebP, picture(&project, 2)),
        ("3.Jpg", ImageFormat::Png, picture(&project, 3).to_rgb16().into()),
        ("4.png", ImageFormat::Png, picture(&project, 4).to_rgba8().into()),
    ];
    for (name, format, picture) in stored {
        picture.save_with_format(project.path(name), format).unwrap();
    }
    let (lying, mut file) = (picture(&project, 5).rotate270(), Vec::new());
    let mut encoder = PngEncoder::new(&mut file);
    let turn_clockwise = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    encoder.set_exif_metadata(turn_clockwise.to_vec()).unwrap();
    lying.write_with_encoder(encoder).unwrap();
    project.write("5.png", file);
    project.write("list.txt", "0.BMP\n1.tif\nmissing.jpg\n2.webp\n3.Jpg\n4.png\n5.png\n");
    assert!(weights(&project, "") == expected);
    assert_eq!(project.text("bad.list"), "missing.jpg\n");
}

#[test]
fn one_and_four_channels_train_and_score() {
    let length = |net| weights(&Toy { net, ..Toy::default() }.create(), "-map").len();
    // Each channel has 3 x 3 weights in each of the first layer's 4 filters.
    assert_eq!(length("channels=4") - length("channels=1"), 3 * 9 * 4 * size_of::<f32>());
}

#[test]
fn an_image_that_is_damaged_past_its_header_is_reported_once() {
    let project = Toy::default().create();
    let whole = project.read("1.png");
    project.write("1.png", &whole[..whole.len() - 40]);
    let run = project.succeed(&format!("{TRAIN} -seed 1"));
    assert_eq!(run.stderr.matches("1.png").count(), 1, "{}", run.stderr);
    assert_eq!(project.text("bad.list"), "1.png\n");
}

#[test]
fn the_disk_cache_keeps_to_a_folder_of_its_own() {
    let project = AUGMENTED.create();
    let expected = weights(&project, "");
    let mut files = files_in(&project, "backup");
    std::fs::remove_dir_all(project.path("backup")).unwrap();
    assert!(weights(&project, "-cache disk") == expected);
    files.insert(0, "image-cache".into());
    assert_eq!(files_in(&project, "backup"), files);
}
