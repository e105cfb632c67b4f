//! `-tile`: detection in the parts of a large image.

use super::squares::{self, BLUE, MODEL, RED, assert_has, json, picture};
use crate::project::Project;
use serde_json::Value;

/// With tiles of 4 cells that overlap by 1, these lie in one, two and four tiles, and in corners.
const SQUARES: [((usize, usize), [u8; 3]); 6] =
    [((0, 0), RED), ((3, 1), BLUE), ((3, 3), RED), ((5, 3), BLUE), ((7, 5), RED), ((12, 6), BLUE)];
const COLUMNS: usize = 13;
const ROWS: usize = 7;

fn project() -> Project {
    let project = squares::project();
    project.write("large.ppm", picture(COLUMNS, ROWS, &SQUARES));
    let label = |((column, row), colour): ((usize, usize), _)| {
        let (w, h) = (1.0 / COLUMNS as f64, 1.0 / ROWS as f64);
        let (x, y) = ((column as f64 + 0.5) * w, (row as f64 + 0.5) * h);
        format!("{} {x} {y} {w} {h}\n", u8::from(colour == BLUE))
    };
    project.write("large.txt", SQUARES.map(label).concat());
    project
}

fn test(project: &Project, words: &str) -> Value {
    project.succeed(&format!("detector test {MODEL} {words} -out out.json"));
    json(project, "out.json")
}

#[test]
fn each_square_is_found_once_in_its_place_whatever_the_batch() {
    let project = project();
    let records = test(&project, "large.ppm images/1.ppm -tile 32");
    let cell = |object: &Value| {
        let pixels = |key, cells| {
            (object["relative_coordinates"][key].as_f64().unwrap() * 8.0 * cells as f64).round()
                as usize
        };
        assert_eq!([pixels("width", COLUMNS), pixels("height", ROWS)], [8, 8]);
        let colour = if object["name"] == "red" { RED } else { BLUE };
        ((pixels("center_x", COLUMNS) / 8, pixels("center_y", ROWS) / 8), colour)
    };
    let mut found: Vec<_> = records[0]["objects"].as_array().unwrap().iter().map(cell).collect();
    found.sort_unstable();
    assert_eq!(found, SQUARES);
    for batch in [1, 3, 20] {
        assert_eq!(
            test(&project, &format!("large.ppm images/1.ppm -tile 32 -batch {batch}")),
            records
        );
    }
}

#[test]
fn an_image_within_one_tile_gives_what_it_does_without_tiles() {
    let project = project();
    assert_eq!(
        test(&project, "images -tile 500x40 -out_dir a"),
        test(&project, "images -out_dir a")
    );
}

#[test]
fn map_scores_the_joined_boxes_and_skips_an_unreadable_image() {
    let project = project();
    project.write("cut.ppm", &picture(4, 4, &[])[..99]);
    project.write("cut.txt", "");
    project.write("list.txt", "large.ppm\ncut.ppm\nimages/1.ppm\n");
    let run = project.succeed(&format!("detector map {MODEL} -tile 32 -coco -json"));
    let figures: Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!([&figures["true_positives"], &figures["false_positives"]], [8, 0]);
    assert_eq!(figures["map"], 1.0);
    assert_has(&run.stderr, "cut.ppm");
}

#[test]
fn flags_that_make_no_tiling_are_refused() {
    let project = project();
    for (flags, cause) in [
        ("-tile 4", "a tile cannot be 4 x 4; give its size in pixels"),
        ("-tile 64x", "-tile cannot be `64x`"),
        ("-tile 64 -tile_overlap 0.6", "from 0 to 0.5"),
        ("-tile_overlap 0.1", "add -tile"),
    ] {
        assert_has(
            &project.fail(&format!("detector test {MODEL} large.ppm {flags}")).stderr,
            cause,
        );
    }
}
