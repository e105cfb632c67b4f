//! Labels as COCO JSON and as Pascal VOC XML.

use super::squares::{self, BLUE, MODEL, RED, assert_has, json, picture};
use crate::project::{Project, Run};
use serde_json::{Value, json};
use std::fs;

const NETWORK: &str = "net.cfg net.weights";

fn annotation(image: i64, category: i64, bbox: [i64; 4]) -> Value {
    json!({"id": 1, "image_id": image, "category_id": category, "bbox": bbox, "iscrowd": 0})
}

/// The labels of `squares::project`. The IDs have gaps, and run against the classes' order.
fn coco() -> Value {
    let image = |id, name| json!({"id": id, "file_name": name, "width": 32, "height": 32});
    json!({
        "images": [image(70, "1.ppm"), image(5, "2.ppm")],
        "categories": [{"id": 3, "name": "blue"}, {"id": 9, "name": "red"}],
        "annotations": [annotation(70, 9, [16, 0, 8, 8]), annotation(70, 3, [0, 8, 8, 8]), annotation(5, 9, [0, 0, 8, 8])],
    })
}

fn voc(objects: &[(&str, [i64; 4], u8)]) -> String {
    let object = |(name, [left, top, right, bottom], difficult): &(&str, [i64; 4], u8)| {
        format!(
            "<object><name>{name}</name><difficult>{difficult}</difficult>\n<bndbox><xmin>{left}</xmin>\
             <ymin>{top}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>\n"
        )
    };
    let objects: String = objects.iter().map(object).collect();
    format!(
        "<annotation>\n<size><width>32</width><height>32</height></size>\n{objects}</annotation>"
    )
}

/// The project without its label files, and the figures that it had with them.
fn unlabelled() -> (Project, Value) {
    let project = squares::project();
    let figures = map(&project);
    for labels in ["images/1.txt", "images/2.txt"] {
        fs::remove_file(project.path(labels)).unwrap();
    }
    (project, figures)
}

fn map(project: &Project) -> Value {
    serde_json::from_str(&project.succeed(&format!("detector map {MODEL} -coco -json")).stdout)
        .unwrap()
}

fn write_coco(project: &Project, coco: impl AsRef<[u8]>) {
    project.write("annotations/instances_val.json", coco);
    project.write("net.data", "valid=annotations/instances_val.json\nnames=net.names\n");
}

fn write_voc(project: &Project, second: &str) {
    project
        .write("Annotations/1.xml", voc(&[("red", [16, 0, 24, 8], 0), ("Blue", [0, 8, 8, 16], 0)]));
    project.write("Annotations/2.xml", second);
}

#[test]
fn all_three_formats_give_the_same_figures() {
    let (project, expected) = unlabelled();
    write_voc(&project, &voc(&[("red", [0, 0, 8, 8], 0)]));
    assert_eq!(map(&project), expected);

    let plain = coco().to_string();
    let as_strings = plain.replace(":70", ":\"70\"").replace("[16,0,", "[\"16.0\",0e0,");
    let from_label_studio = plain.replace(r#"file_name":""#, r#"file_name":"..\\media\\upload\\"#);
    let utf16 = "\u{feff}".encode_utf16().chain(plain.encode_utf16()).flat_map(u16::to_le_bytes);
    let with_mark = format!("\u{feff}{:#}", coco()).replace('\n', "\r\n");
    for file in [plain.clone(), as_strings, from_label_studio, with_mark]
        .map(String::into_bytes)
        .into_iter()
        .chain([utf16.collect()])
    {
        write_coco(&project, file);
        assert_eq!(map(&project), expected);
    }
}

#[test]
fn xml_files_left_beside_darknets_labels_change_nothing() {
    let project = squares::project();
    fs::remove_file(project.path("images/2.txt")).unwrap();
    let expected = map(&project);
    write_voc(&project, &voc(&[("a class that was dropped", [0, 0, 8, 8], 0)]));
    assert_eq!(map(&project), expected);
    assert_has(&project.succeed(&format!("detector map {MODEL}")).stderr, "only an XML file");
}

#[test]
fn detections_do_not_replace_xml_labels() {
    let (project, _) = unlabelled();
    write_voc(&project, &voc(&[]));
    let run =
        project.succeed(&format!("detector test {MODEL} images/1.ppm -dont_show -save_labels"));
    assert_has(&run.stderr, "Annotations/1.xml");
    assert!(!project.path("images/1.txt").exists());
}

#[test]
fn darknets_spelling_of_a_coco_name_matches() {
    let (project, expected) = unlabelled();
    project.write("net.names", "red\nsofa\n");
    write_coco(&project, coco().to_string().replace("blue", "couch"));
    assert_eq!(map(&project)["coco"], expected["coco"]);
}

#[test]
fn a_missing_image_does_not_take_another_of_its_name() {
    let (project, _) = unlabelled();
    write_coco(&project, coco().to_string().replace("2.ppm", "elsewhere/2.ppm"));
    let run = Run::of(&mut project.command(&format!("detector map {MODEL}")));
    assert_has(&run.stderr, "elsewhere/2.ppm");
}

#[test]
fn crowds_and_difficult_boxes_are_ignored() {
    // The stray red square of the second image is the one false detection.
    let red = |figures: Value| {
        ["truths", "detections"].map(|key| figures["classes"][0][key].as_u64().unwrap())
    };
    let (project, plain) = unlabelled();
    assert_eq!(red(plain), [2, 2]);
    write_voc(&project, &voc(&[("red", [24, 24, 32, 32], 1)]));
    assert_eq!(red(map(&project)), [1, 1]);

    let mut coco = coco();
    coco["annotations"][2] = annotation(5, 9, [0, 0, 32, 32]);
    coco["annotations"][2]["iscrowd"] = true.into();
    write_coco(&project, coco.to_string());
    let figures = map(&project);
    assert_eq!(figures["coco"]["AP"], 1.0);
    assert_eq!(red(figures), [1, 1]);
}

#[test]
fn results_have_the_sets_own_ids() {
    let (project, _) = unlabelled();
    write_coco(&project, coco().to_string());
    project.succeed(&format!("detector valid {MODEL}"));
    let results = json(&project, "results/coco_results.json");
    let ids = |found: &Value| ["image_id", "category_id"].map(|key| found[key].as_i64().unwrap());
    let mut ids: Vec<_> = results.as_array().unwrap().iter().map(ids).collect();
    ids.sort_unstable();
    assert_eq!(ids, [[5, 9], [70, 3], [70, 9]]);
}

#[test]
fn a_coco_file_may_stand_for_the_data_file() {
    let (project, expected) = unlabelled();
    write_coco(&project, coco().to_string().replace(":9", ":1"));
    let run = project
        .succeed(&format!("detector map annotations/instances_val.json {NETWORK} -coco -json"));
    assert_eq!(serde_json::from_str::<Value>(&run.stdout).unwrap(), expected);
}

#[test]
fn a_coco_file_is_checked_by_itself() {
    let (project, _) = unlabelled();
    let command = "detector check annotations/instances_val.json";
    write_coco(&project, coco().to_string());
    let report = project.succeed(command).stdout;
    let words = report.split_whitespace().collect::<Vec<_>>().join(" ");
    ["train 2 0 3 2", "0 1 0 blue 1 2 0 red", "has no split"]
        .iter()
        .for_each(|part| assert_has(&words, part));
    write_coco(&project, coco().to_string().replace("[0,8,8,8]", "[900,8,8,8]"));
    assert_has(&project.fail(command).stdout, "annotations[1]");
    assert_has(&project.fail("detector check annotations").stderr, "`darknet detector init` makes");
}

#[test]
fn a_bad_coco_file_names_its_entry() {
    let (project, _) = unlabelled();
    let sound = coco().to_string();
    for (from, to, parts) in [
        ("[0,8,8,8]", "[0,8,8]", &["annotations[1].bbox", "correct that entry"][..]),
        ("[0,8,8,8]", "[0,8,null,8]", &["annotations[1].bbox[2]", "`null` is not a number"]),
        ("[0,8,8,8]", "[0.1,0.2,0.25,0.25]", &["annotations[1]", "give them in pixels"]),
        ("[0,8,8,8]", "[900,8,8,8]", &["annotations[1]", "far outside"]),
        ("\"image_id\":5", "\"image_id\":6", &["annotations[2] has the image_id `6`"]),
        ("\"category_id\":3", "\"category_id\":4", &["annotations[1] has the category_id `4`"]),
        ("\"id\":5", "\"id\":70", &["images[1]", "has the ID of images[0]"]),
        ("2.ppm", "1.ppm", &["images[1]", "has the file of images[0]"]),
        ("blue", "green", &["`green` is none of the classes", "names file"]),
        ("\"categories\"", "\"labels\"", &["not in COCO's format"]),
        ("}]}", "", &["cut short"]),
    ] {
        assert!(sound.contains(from), "{from}");
        write_coco(&project, sound.replace(from, to));
        let stderr = project.fail(&format!("detector map {MODEL}")).stderr;
        parts.iter().chain(&["instances_val.json"]).for_each(|part| assert_has(&stderr, part));
    }
}

#[test]
fn a_bad_xml_file_names_its_object() {
    let (project, _) = unlabelled();
    let sound = voc(&[("red", [0, 0, 8, 8], 0), ("blue", [1, 2, 9, 7], 0)]);
    for (from, to, part) in [
        ("blue", "green", "object 2, `green`"),
        ("<ymax>7</ymax>", "", "object 2 has no <ymax>"),
        (">9<", ">nine<", "object 2 has <xmax> `nine`"),
        ("</annotation>", "</object>", "7: the XML is broken"),
    ] {
        write_voc(&project, &sound.replace(from, to));
        let stderr = project.fail(&format!("detector map {MODEL}")).stderr;
        [part, "Annotations/2.xml"].iter().for_each(|part| assert_has(&stderr, part));
    }
}

#[test]
fn labels_of_an_unrotated_image_are_refused() {
    let (project, _) = unlabelled();
    project.write("images/2.ppm", picture(2, 4, &[]));
    write_voc(&project, &voc(&[("red", [0, 0, 8, 8], 0)]).replace("<height>32", "<height>16"));
    assert_has(&project.fail(&format!("detector map {MODEL}")).stderr, "EXIF rotation");
}

/// Image `n` has one red square, which the returned box covers.
fn write_image(project: &Project, folder: &str, n: usize) -> [i64; 4] {
    project.write(
        &format!("{folder}/{n}.ppm"),
        picture(4, 4, &[((n % 4, n / 4), RED), ((3, 3), BLUE)]),
    );
    [8 * (n as i64 % 4), 8 * (n as i64 / 4), 8, 8]
}

/// Makes a project of `set`, and returns its names and the lengths of its lists.
fn init(project: &Project, set: &str) -> (String, [usize; 2]) {
    project.succeed(&format!("detector init {set} -size 32 -batch 2 -max_batches 2 -out_dir made"));
    let report = project.succeed("detector check made/obj.data").stdout;
    assert!(!report.contains("background ("), "{report}");
    let lines =
        ["train", "valid"].map(|list| project.text(&format!("made/{list}.txt")).lines().count());
    (project.text("made/obj.names"), lines)
}

fn write_coco_set(project: &Project, file: &str, folder: &str, images: std::ops::Range<usize>) {
    let entry = |n| json!({"id": n, "file_name": format!("{n}.ppm"), "width": 32, "height": 32});
    let boxes = images.clone().map(|n| annotation(n as i64, 1, write_image(project, folder, n)));
    let categories = json!([
        {"id": 0, "name": "squares", "supercategory": "none"},
        {"id": 1, "name": "red", "supercategory": "squares"},
        {"id": 2, "name": "blue", "supercategory": "squares"},
    ]);
    let (boxes, images): (Value, Value) = (boxes.collect(), images.map(entry).collect());
    project.write(
        file,
        json!({"images": images, "annotations": boxes, "categories": categories}).to_string(),
    );
}

#[test]
fn init_keeps_the_split_of_roboflow_and_of_coco() {
    for paths in [
        ["train/_annotations.coco.json", "train", "valid/_annotations.coco.json", "valid"],
        [
            "annotations/instances_train2017.json",
            "train2017",
            "annotations/instances_val2017.json",
            "val2017",
        ],
        ["annotations/train_coco.json", "train", "annotations/val_coco.json", "val"],
        [
            "annotations/instances_Train.json",
            "images/Train",
            "annotations/instances_Validation.json",
            "images/Validation",
        ],
    ] {
        let (project, paths) = (Project::empty(), paths.map(|path| format!("set/{path}")));
        write_coco_set(&project, &paths[0], &paths[1], 0..7);
        write_coco_set(&project, &paths[2], &paths[3], 7..10);
        project.write("set/notes.json", "{\"categories\": []}");
        assert_eq!(init(&project, "set"), ("red\nblue\n".to_owned(), [7, 3]));
    }
}

#[test]
fn init_splits_the_validation_images_if_only_they_were_downloaded() {
    let project = Project::empty();
    write_coco_set(&project, "set/annotations/instances_train2017.json", "absent", 10..12);
    write_coco_set(&project, "set/annotations/instances_val2017.json", "set/val2017", 0..10);
    assert_eq!(init(&project, "set").1, [8, 2]);
}

#[test]
fn one_coco_file_is_split_at_random_and_trains() {
    for named in ["set", "set/result.json"] {
        let project = Project::empty();
        write_coco_set(&project, "set/result.json", "set/images", 0..10);
        assert_eq!(init(&project, named).1, [8, 2]);
        let run = project.succeed("detector plan made/obj.data made/yolov4-tiny.cfg -map");
        assert!(!run.stderr.contains("background"), "{}", run.stderr);
    }
}

#[test]
fn init_keeps_the_split_of_pascal_voc() {
    let project = Project::empty();
    for n in 0..10 {
        let [left, top, ..] = write_image(&project, "set/JPEGImages", n);
        project.write(&format!("set/SegmentationClass/{n}.ppm"), picture(4, 4, &[]));
        let objects = [("red", [left, top, left + 8, top + 8], 0), ("blue", [24, 24, 32, 32], 0)];
        project.write(&format!("set/Annotations/{n}.xml"), voc(&objects));
    }
    project.write("set/ImageSets/Main/train.txt", "0\n1\n2\n3\n4\n5\n");
    project.write("set/ImageSets/Main/val.txt", "6\n7\n8\n");
    project.write("set/ImageSets/Main/test.txt", "9\n");
    assert_eq!(init(&project, "set"), ("blue\nred\n".to_owned(), [6, 3]));
}
