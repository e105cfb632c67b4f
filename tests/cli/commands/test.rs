//! `detector test`

use super::squares::{self, BLUE, MODEL, RED, assert_has, json, names_by_record, picture};
use std::io::{Read, Write};
use std::process::Stdio;

#[test]
fn prints_draws_and_records_as_darknet_does() {
    let project = squares::project();
    let run =
        project.succeed(&format!("detector test {MODEL} images/1.ppm -ext_output -out o.json"));
    assert_has(&run.stdout, " Detection layer: 2 - type = 28 \nimages/1.ppm: Predicted in ");
    assert_has(&run.stderr, "Loading weights from net.weights...Done! Loaded 3 layers");
    assert_has(
        &run.stdout,
        " milli-seconds.\n\
         blue: 73%\t(left_x:    0   top_y:    8   width:    8   height:    8)\n\
         red: 88%\t(left_x:   16   top_y:    0   width:    8   height:    8)\n",
    );
    assert_eq!(
        project.text("o.json"),
        "[\n{\n \"frame_id\":1, \n \"filename\":\"images/1.ppm\", \n \"objects\": [ \n  \
         {\"class_id\":1, \"name\":\"blue\", \"relative_coordinates\":{\"center_x\":0.125000, \
         \"center_y\":0.375000, \"width\":0.250000, \"height\":0.250000}, \"confidence\":0.731059}, \n  \
         {\"class_id\":0, \"name\":\"red\", \"relative_coordinates\":{\"center_x\":0.625000, \
         \"center_y\":0.125000, \"width\":0.250000, \"height\":0.250000}, \"confidence\":0.880797}\
         \n ] \n}\n]"
    );
    assert!(project.read("predictions.jpg").starts_with(b"\xff\xd8"));
}

#[test]
fn speed_times_whole_frames_of_an_image() {
    let project = squares::project();
    let words = "speed net.cfg 3 images/1.ppm -weights net.weights -batch 2 -thresh";
    let run = project.succeed(&format!("{words} 0.5"));
    ["\n6 evals, ", " Hz\n2 boxes kept of 2\n"]
        .iter()
        .for_each(|part| assert_has(&run.stdout, part));
    assert_has(&project.succeed(&format!("{words} 0.8")).stdout, "\n1 boxes kept of ");
}

#[test]
fn a_letterbox_is_undone() {
    let project = squares::project();
    project.write("wide.ppm", picture(4, 2, &[((1, 1), RED)]));
    let run = project.succeed(&format!("detector test {MODEL} wide.ppm -ext_output -letter_box"));
    assert_has(
        &run.stdout,
        "red: 88%\t(left_x:    8   top_y:    8   width:    8   height:    8)\n",
    );
}

#[test]
fn a_wrapper_gets_each_answer_before_it_sends_the_next_path() {
    let project = squares::project();
    let mut command = project.command(&format!("detector test {MODEL}"));
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (mut input, mut output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let mut until_prompt = || {
        let mut text = String::new();
        while !text.ends_with("Enter Image Path: ") {
            assert_eq!((&mut output).take(1).read_to_string(&mut text).unwrap(), 1, "{text}");
        }
        text
    };
    until_prompt();
    input.write_all(b" \r\n").unwrap();
    assert_eq!(until_prompt(), "Enter Image Path: ");
    input.write_all(b"images/2.ppm\n").unwrap();
    assert_has(&until_prompt(), "\nred: 88%\nEnter");
    input.write_all(b"\"images\\1.ppm\"\r\n").unwrap();
    assert_has(&until_prompt(), "\nblue: 73%\nred: 88%\nEnter");
    drop(input);
    assert!(child.wait().unwrap().success());
}

#[test]
fn an_unreadable_image_keeps_its_record_and_fails_the_run_at_the_end() {
    let project = squares::project();
    project.write("paths.txt", "gone.jpg\nimages/2.ppm\n");
    let run = squares::run_with_input(
        &project,
        &format!("detector test {MODEL} -out o.json"),
        "paths.txt",
    );
    assert!(!run.success);
    assert_has(&run.stderr, "Cannot load image gone.jpg\n");
    assert_eq!(names_by_record(&json(&project, "o.json")), [vec![], vec!["red"]]);
    assert_eq!(project.text("bad.list"), "gone.jpg\n");
    project.fail(&format!("detector test {MODEL} gone.jpg images/2.ppm images/1.ppm -out o.json"));
    let found = [vec![], vec!["red"], vec!["blue", "red"]];
    assert_eq!(names_by_record(&json(&project, "o.json")), found);
}

#[test]
fn labels_are_saved_but_replaced_only_on_request() {
    let project = squares::project();
    let before = project.text("images/2.txt");
    std::fs::rename(project.path("images/1.ppm"), project.path("new.pnm")).unwrap();
    let words = format!("detector test {MODEL} new.pnm images/2.ppm -save_labels");
    assert_has(&project.succeed(&words).stderr, "-overwrite to replace them, or delete them first");
    assert_eq!(
        project.text("new.txt"),
        "1 0.1250 0.3750 0.2500 0.2500\n0 0.6250 0.1250 0.2500 0.2500\n"
    );
    assert_eq!(project.text("images/2.txt"), before);
    project.succeed(&format!("{words} -overwrite"));
    assert_eq!(project.text("images/2.txt"), "0 0.8750 0.8750 0.2500 0.2500\n");
}

#[test]
fn a_folder_goes_through_in_batches_and_its_images_are_safe() {
    let project = squares::project();
    let blue = picture(4, 4, &[((1, 1), BLUE)]);
    project.write("images/more/<\"猫\">.png", &blue);
    project.write("net.names", "<script>\"r\"</script>\n青\n");
    // Twice, since the first run leaves pictures inside the folder.
    for _ in 0..2 {
        project.succeed(&format!("detector test {MODEL} images -batch 2 -out_dir images/out"));
        let (records, red) = (json(&project, "images/out/result.json"), "<script>\"r\"</script>");
        assert_eq!(names_by_record(&records), [vec!["青", red], vec![red], vec!["青"]]);
        assert_eq!(records[2]["filename"], "images/more/<\"猫\">.png");
    }
    assert!(project.read("images/out/1.ppm.jpg").starts_with(b"\xff\xd8"));
    assert!(project.read("images/out/more/<\"猫\">.png").starts_with(b"\x89PNG"));

    let run = project.fail(&format!("detector test {MODEL} images/more -out_dir images/more"));
    assert_has(&run.stderr, "would replace this input");
    assert_eq!(project.read("images/more/<\"猫\">.png"), blue);
}

#[test]
fn images_of_one_name_get_pictures_of_their_own() {
    let project = squares::project();
    project.write("a/x.png", picture(4, 4, &[]));
    project.write("b/x.png", picture(4, 4, &[((1, 1), RED)]));
    project.succeed(&format!("detector test {MODEL} a b -out seen"));
    assert_ne!(project.read("seen/x.png"), project.read("seen/x.2.png"));
}

#[test]
fn overwrite_lets_json_replace_anything_but_an_input() {
    let project = squares::project();
    let run = |flags: &str| {
        squares::run_with_input(&project, &format!("detector test {MODEL} {flags}"), "list.txt")
    };
    project.write("notes.txt", "notes\n");
    assert_has(&run("-out notes.txt").stderr, "pass -overwrite");
    assert!(run("-out notes.txt -overwrite").success);
    assert_eq!(names_by_record(&json(&project, "notes.txt")).len(), 2);
    for file in ["images/2.ppm", "net.data", "net.cfg", "net.weights", "net.names", "list.txt"] {
        let before = project.read(file);
        assert_has(&run(&format!("-out {file} -overwrite")).stderr, "would replace this input");
        assert_eq!(project.read(file), before);
    }
}

#[test]
fn a_picture_replaces_only_an_earlier_picture_unless_told_to() {
    let project = squares::project();
    project.write("a/x.png", picture(4, 4, &[]));
    project.write("a/y.jpg", picture(4, 4, &[]));
    let words = format!("detector test {MODEL} a -out_dir b -out elsewhere.json");
    for name in ["b/x.png", "b/y.jpg"] {
        project.write(name, "another photo");
        project.write("elsewhere.json", "[]");
        assert_has(&project.fail(&words).stderr, "would replace this file");
        assert_eq!(project.text("elsewhere.json"), "[]");
        assert_eq!(project.text(name), "another photo");
        project.succeed(&format!("{words} -overwrite"));
        project.succeed(&words);
        assert!(image::open(project.path(name)).is_ok());
    }
}
