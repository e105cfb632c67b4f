//! The commands, with the heads of YOLOv5 and its successors.

use super::squares::{self, BLUE, MODEL, RED, assert_has, json, names_by_record, picture};
use crate::checkpoint;
use crate::project::Project;
use serde_json::Value;

const NET: &str = "[net]\nwidth=32\nheight=32\nchannels=3\n\
    letter_box=1\nletter_box_fill=0\nletter_box_stride=8\n";

/// The detector of `squares`, whose weights mean the same to YOLOv5's head. `keys` are the head's.
fn anchored(keys: &str) -> Project {
    let project = squares::project();
    let layers = "[maxpool]\nsize=8\nstride=8\npadding=0\n[detect_anchors]\nfrom=0\nclasses=2\n";
    project.write("net.cfg", format!("{NET}{layers}{}\n", keys.replace(' ', "\n")));
    project
}

fn test(project: &Project, words: &str) -> Value {
    project.succeed(&format!("detector test {MODEL} {words} -out out.json"));
    json(project, "out.json")
}

/// The first box of a record, as its centre and size.
fn first_box(record: &Value) -> [f64; 4] {
    let rect = &record["objects"][0]["relative_coordinates"];
    ["center_x", "center_y", "width", "height"].map(|key| rect[key].as_f64().unwrap())
}

#[test]
fn each_image_is_seen_at_its_own_size_whatever_the_batch() {
    let project = anchored("anchors=8,8");
    // Centred in 4 x 4 cells, these squares would straddle two cells.
    project.write("wide.ppm", picture(4, 1, &[((1, 0), RED)]));
    project.write("tall.ppm", picture(1, 4, &[((0, 3), BLUE)]));
    let images = "wide.ppm wide.ppm images/2.ppm tall.ppm wide.ppm";
    let records = test(&project, images);
    assert_eq!(names_by_record(&records), [["red"], ["red"], ["red"], ["blue"], ["red"]]);
    assert_eq!(first_box(&records[0]), [0.375, 0.5, 0.25, 1.0]);
    assert_eq!(first_box(&records[3]), [0.5, 0.875, 1.0, 0.25]);
    assert_eq!(test(&project, &format!("{images} -batch 4")), records);
}

#[test]
fn the_head_s_keys_and_the_flags_choose_among_the_boxes() {
    // These boxes are three cells wide, so that neighbours have an IoU of a half.
    let names = |keys: &str, flags: &str| {
        let project = anchored(&format!("anchors=24,8 {keys}"));
        let squares = [((0, 0), RED), ((1, 0), RED), ((3, 3), [255, 0, 200])];
        project.write("row.ppm", picture(4, 4, &squares));
        let records = test(&project, &format!("row.ppm {flags}"));
        (names_by_record(&records)[0].len(), first_box(&records[0]))
    };
    // The purple square is reported once, and its box is clipped.
    assert_eq!(names("", ""), (3, [0.75, 0.875, 0.5, 0.25]));
    assert_eq!(names("nms_threshold=0.4", "").0, 2);
    assert_eq!(names("nms_threshold=0.4", "-nms 0.55").0, 3);
    assert_eq!(names("max_detections=1", "").0, 1);
}

#[test]
fn map_counts_every_class_of_a_box_and_a_whole_crowd() {
    let project = anchored("anchors=8,8 max_detections=1");
    project.write("images/2.ppm", picture(4, 4, &[((3, 3), [255, 0, 255])]));
    project.write("images/2.txt", "0 0.875 0.875 0.25 0.25\n1 0.875 0.875 0.25 0.25\n");
    let run = project.succeed(&format!("detector map {MODEL} -json map.json -report report"));
    assert_has(&run.stdout, " mAP50-95 = 1.000000, or 100.00 % \n");
    let figures = json(&project, "map.json");
    assert_eq!((&figures["true_positives"], &figures["map50_95"]), (&4.into(), &1.0.into()));
    assert_has(&project.text("report/index.html"), "<b>100.0%</b>mAP50-95");
    project.write("net.data", format!("{}eval=imagenet\nresults=.\n", squares::DATA));
    project.succeed(&format!("detector valid {MODEL}"));
    assert_eq!(project.text("imagenet-detection.txt").lines().count(), 4);
}

#[test]
fn scoring_leaves_a_border_and_pads_sixteen_images_alike() {
    let project = anchored("anchors=8,8 validation_margin=1");
    project.write("net.cfg", project.text("net.cfg").replace("box_stride=8", "box_stride=16"));
    project.write("net.data", format!("{}eval=imagenet\nresults=.\n", squares::DATA));
    project.write("images/3.ppm", picture(4, 2, &[((3, 1), BLUE)]));
    project.write("list.txt", format!("images/2.ppm\n{}", "images/3.ppm\n".repeat(17)));
    // With a white border, the cells beside an image give boxes too, which are clipped to lines.
    project.write("net.cfg", project.text("net.cfg").replace("fill=0", "fill=255"));
    project.succeed(&format!("detector valid {MODEL} -batch 5 -nms 1"));
    let mut boxes = vec![Vec::new(); 18];
    for line in project.text("imagenet-detection.txt").lines() {
        // An image, a class, a score and the corners.
        let row = line.split(' ').map(|word| word.parse::<f64>().unwrap().round() as usize);
        let row: Vec<_> = row.collect();
        if row[1] == 2 {
            boxes[row[0] - 1].push(row[3..].to_vec());
        }
    }
    // Sixteen of the wide images get 6 x 4 cells, and the last shares the square one's 6 x 6.
    let counts: Vec<_> = boxes.iter().map(Vec::len).collect();
    assert_eq!(counts, [&[36 - 16][..], &[24 - 8 + 1; 16], &[36 - 8 + 1]].concat());
    assert!(boxes[1..].iter().all(|boxes| boxes.contains(&vec![24, 8, 32, 16])));
}

#[test]
fn a_stride_that_the_network_cannot_take_is_refused() {
    let project = anchored("anchors=8,8");
    let cfg = project.text("net.cfg");
    let error = |old: &str, new: &str| {
        project.write("net.cfg", cfg.replace(old, new));
        project.fail("ops net.cfg").stderr
    };
    assert_has(&error("box_stride=8", "box_stride=12"), "net.cfg:7: letter_box_stride=12 is not");
    assert_has(&error("letter_box=1", "letter_box=0"), "has no effect without letter_box=1");
    let stderr = squares::project().fail(&format!("detector map {MODEL} -one_to_one")).stderr;
    assert_has(&stderr, "the network has no one-to-one head");
}

/// A folder of labelled images of two shapes.
fn labelled_images() -> Project {
    let project = Project::empty();
    for number in 0..10 {
        let (rows, column) = (2 + number % 2 * 2, number % 4);
        let colour = [255 - number as u8, 0, 0];
        project.write(&format!("set/{number}.ppm"), picture(4, rows, &[((column, 0), colour)]));
        let (x, height) = (0.125 + 0.25 * column as f64, 1.0 / rows as f64);
        let label = format!("{} {x} {} 0.25 {height}\n", number % 2, height / 2.0);
        project.write(&format!("set/{number}.txt"), label);
    }
    project.write("set/classes.txt", "even\nodd\n");
    project
}

#[test]
fn init_changes_only_what_it_is_asked_to() {
    let project = labelled_images();
    for (model, file) in [("yolo11n", "yolo11n"), ("YOLOv5s", "yolov5s")] {
        project.succeed(&format!("detector init set -model {model} -out_dir a"));
        let run = project.succeed(&format!(
            "detector init set -model {model} -out_dir b -imgsz 320 -epochs 7 -batch 12"
        ));
        assert_has(&run.stdout, "at 320 x 320, 7 epochs of 12 images at once");
        let [default, changed] = ["a", "b"].map(|to| project.text(&format!("{to}/{file}.cfg")));
        let lines = changed.lines().zip(default.lines()).filter(|(new, old)| new != old);
        let mut lines: Vec<_> = lines.map(|(new, _)| new).collect();
        lines.retain(|line| !line.starts_with("anchors="));
        lines.sort_unstable();
        assert_eq!(lines, ["batch=60", "epochs=7", "height=320", "subdivisions=5", "width=320"]);
        assert!(default.contains("\nclasses=2\n") && default.contains("\nwidth=640\n"));
        assert!(!default.contains("burn_in") && !default.contains("max_batches"));
        ["a", "b"].iter().for_each(|folder| std::fs::remove_dir_all(project.path(folder)).unwrap());
    }
    let stderr = project.fail("detector init set -model yolo11n -max_batches 9").stderr;
    assert_has(&stderr, "give -epochs");
    assert_has(&project.fail("detector init set -model yolo11n -size 100").stderr, "use 96 or 128");
    // Eight images train, so 30 epochs are 60 batches of 4.
    project.succeed("detector init set -epochs 30 -batch 4");
    assert_has(&project.text("set/yolov4-tiny/yolov4-tiny.cfg"), "\nmax_batches=60\n");
}

#[test]
fn yolov5_s_anchors_are_fitted_unless_weights_come_with_them() {
    let project = labelled_images();
    project.succeed("detector init set -model yolov5n -size 64 -out_dir a");
    // Every box is a square of a quarter of its image's width, which the letterbox keeps square.
    let anchors = |cfg| {
        let text = project.text(cfg);
        text.lines().find_map(|line| line.strip_prefix("anchors=")).unwrap().to_owned()
    };
    let fitted = anchors("a/yolov5n.cfg");
    assert_eq!(fitted, ["16,16"; 9].join(", "));
    let run = project.succeed("detector calc_anchors a/obj.data a/yolov5n.cfg");
    assert_has(&run.stdout, "num_of_clusters = 9, width = 64, height = 64");
    assert_eq!(project.text("anchors.txt").replace(' ', ""), fitted.replace(' ', ""));

    project.write("pets.pt", checkpoint::detector_with_anchors(&["cat"]).saved());
    project.succeed("import pets.pt");
    project.succeed("detector init set -model pets.pt -out_dir b");
    assert_eq!(anchors("b/pets.cfg"), anchors("pets.cfg"));
}

#[test]
fn init_takes_a_yaml_that_lies_outside_its_set() {
    let project = labelled_images();
    project.write("numbers.yaml", "path: set\ntrain: .\nnames: [a, b]\n");
    project.succeed("detector init numbers.yaml -model yolo11n");
    assert_eq!(project.text("yolo11n/obj.names"), "a\nb\n");
    assert_eq!(project.text("yolo11n/train.txt").lines().count(), 8);
}

#[test]
fn on_a_cpu_only_networks_of_blocks_recompute_without_need() {
    let project = labelled_images();
    for (model, recomputes) in [("yolo11n", true), ("yolov4-tiny", false)] {
        project.succeed(&format!("detector init set -model {model} -size 64 -out_dir {model}"));
        let files = format!("{model}/obj.data {model}/{model}.cfg");
        let run = project.succeed(&format!("detector plan {files} -nogpu"));
        assert_eq!(run.stdout.contains("recomputing activations"), recomputes, "{}", run.stdout);
        assert!(!run.stderr.contains("to fit the memory"), "{}", run.stderr);
    }
}

#[test]
fn a_checkpoint_gives_init_both_the_network_and_its_weights() {
    let project = labelled_images();
    project.write("pets.pt", checkpoint::detector(&["cat", "odd", "dog"]).saved());
    project.succeed("detector init set -model pets.pt -size 64 -epochs 1 -out_dir a");
    project.succeed("detector init set -weights pets.pt -size 64 -epochs 1 -out_dir b");
    for file in ["pets.cfg", "pets.start.weights"] {
        assert!(project.read(&format!("a/{file}")) == project.read(&format!("b/{file}")));
    }
    assert_has(&project.text("a/pets.cfg"), "\nclasses=2\n");
    project.succeed("detector train a/obj.data a/pets.cfg a/pets.start.weights");
    assert_has(&project.fail("detector init set -model absent.pt").stderr, "absent.pt");
}

#[test]
fn every_command_takes_an_anchor_free_network_with_two_heads() {
    let project = labelled_images();
    let recipe = "batch=4\nepochs=9\noptimizer=auto\naugmentation=affine\nbn_momentum=1\n";
    let down = "[conv_block]\nfilters=8\nsize=3\nstride=2\n".repeat(3);
    let head = "[detect]\nfrom=1,2\nclasses=80\nbins=1\none_to_one=1\nmax_detections=20\n";
    project.write("two.cfg", format!("{NET}{recipe}{down}{head}"));
    project.succeed("detector init set -model two.cfg -out_dir p -epochs 2");
    let (data, weights) = ("p/obj.data p/two.cfg", "p/backup/two_final.weights");
    for command in ["check", "calc_anchors"] {
        assert_has(&project.succeed(&format!("detector {command} {data}")).stdout, "anchor-free");
    }
    assert!(!project.path("anchors.txt").exists());
    project.succeed(&format!("detector train {data} -map -seed 1"));

    let boxes = |flags: &str| {
        let words = format!("detector test {data} {weights} set/0.ppm -thresh 0 -ext_output");
        let stdout = project.succeed(&format!("{words} {flags}")).stdout;
        stdout.lines().filter(|line| line.contains("left_x")).map(str::to_owned).collect::<Vec<_>>()
    };
    let (many, one) = (boxes(""), boxes("-one_to_one"));
    project.succeed(&format!("export p/two.cfg {weights} flag.onnx -one_to_one"));
    project.write("p/two.cfg", project.text("p/two.cfg") + "nms=0\n");
    project.succeed(&format!("export p/two.cfg {weights} key.onnx"));
    assert!(project.read("flag.onnx") == project.read("key.onnx"));
    assert!(boxes("") == one && one != many);
    assert_eq!(one.len(), 20);

    project.succeed(&format!("detector map {data} {weights} -coco -json map.json"));
    assert!(json(&project, "map.json")["map50_95"].is_f64());
    assert_has(&project.succeed(&format!("detector recall {data} {weights}")).stderr, "Recall:");
    assert_has(&project.succeed("speed p/two.cfg 2 -benchmark_layers").stdout, "2 evals");
    // Three convolutions, and on each level the head's two branches of three.
    let backbone = 256 * 8 * 27 + (64 + 16) * 8 * 72;
    let head = (64 + 16) * (16 * 72 + 16 * 144 + 4 * 16 + 2 * 8 * 72 + 2 * 8);
    let expected = format!("Operations: {}\n", 2 * (backbone + head));
    assert_has(&project.succeed("ops p/two.cfg").stdout, &expected);
}
